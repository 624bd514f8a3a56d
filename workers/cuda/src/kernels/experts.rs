//! `routing.cuh` and `experts.cuh`.

use super::{WARP, Weights, over_rows};
use crate::Result;
use crate::driver::{Address, Gpu, Launch};

pub const MAX_EXPERTS: usize = 1024;

pub(super) const MANY_SHARED_BYTES: usize = 3 * (64 + 128) * (32 + 8) * 2;

/// How a step's choices are cut into tiles. It depends only on their number, so a graph can keep it.
#[derive(Clone, Copy)]
pub struct ExpertTiles {
    pub rows: usize,
    /// However the choices fall.
    pub count: usize,
}

impl ExpertTiles {
    pub const BYTES: usize = 16;
    const FEW: usize = 8;
    const MANY: usize = 64;

    pub fn new(choices: usize, experts: usize) -> Self {
        let rows = if choices <= Self::FEW * experts { Self::FEW } else { Self::MANY };
        Self { rows, count: choices.min((choices + experts * (rows - 1)) / rows) }
    }

    /// For one matrix that takes all rows, without a list of tiles.
    pub fn dense(rows: usize) -> Self {
        Self { rows: Self::FEW, count: rows.div_ceil(Self::FEW) }
    }
}

#[repr(C)]
pub struct Route {
    pub choices: Address,
    pub weights: Address,
    pub logits: Address,
    pub slots: Address,
    pub biases: Address,
    pub scales: Address,
    pub stride: i32,
    pub experts: i32,
    pub chosen: i32,
    pub normalized: i32,
}

impl Route {
    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        let threads = (self.experts as usize).next_multiple_of(WARP);
        gpu.launch(Launch { kernel: c"route", grid: [rows, 1], threads, shared_bytes: 0 }, self)
    }
}

#[repr(C)]
pub struct GroupChoices {
    pub order: Address,
    pub tiles: Address,
    pub choices: Address,
    pub count: i32,
    pub experts: i32,
    pub tile_rows: i32,
    pub tile_count: i32,
}

impl GroupChoices {
    pub fn launch(self, gpu: &Gpu) -> Result<()> {
        let threads = (self.experts.max(self.count) as usize).next_multiple_of(WARP).min(MAX_EXPERTS);
        gpu.launch(Launch { kernel: c"group_choices", grid: [1, 1], threads, shared_bytes: 0 }, self)
    }
}

#[repr(C)]
#[derive(Default)]
pub struct ExpertProduct {
    pub out: Address,
    pub input: Address,
    pub weights: Weights,
    pub biases: Address,
    pub order: Address,
    pub tiles: Address,
    pub rows: i32,
    pub inputs: i32,
    pub outputs: i32,
    pub out_stride: i32,
    pub choices_per_input: i32,
    pub activation: i32,
}

impl ExpertProduct {
    pub fn launch(self, gpu: &Gpu, tiles: ExpertTiles) -> Result<()> {
        let bands = (self.outputs as usize).div_ceil(if self.activation == 0 { 16 } else { 8 });
        let (kernel, blocks, shared_bytes) = match tiles.rows {
            ExpertTiles::FEW => (c"expert_product_few", bands, 0),
            _ => (c"expert_product_many", bands.div_ceil(8), MANY_SHARED_BYTES),
        };
        gpu.launch(Launch { kernel, grid: [blocks, tiles.count], threads: 4 * WARP, shared_bytes }, self)
    }
}

#[repr(C)]
pub struct MixExperts {
    pub out: Address,
    pub outputs: Address,
    pub choices: Address,
    pub weights: Address,
    pub chosen: i32,
    pub width: i32,
}

impl MixExperts {
    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        gpu.launch(over_rows(c"mix_experts", rows, self.width), self)
    }
}
