//! `rows.cuh` and `rope.cuh`.

use super::{VECTOR, WARP, over_rows};
use crate::Result;
use crate::driver::{Address, Gpu, Launch};

/// What a block of `add_norm` can hold.
pub const MAX_WIDTH: usize = 1024 * 2 * VECTOR;

#[repr(C)]
pub struct Gather {
    pub out: Address,
    pub table: Address,
    pub indices: Address,
    pub width: i32,
    pub scale: f32,
}

impl Gather {
    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        gpu.launch(over_rows(c"gather", rows, self.width), self)
    }
}

#[repr(C)]
pub struct AddBias {
    pub rows: Address,
    pub bias: Address,
    pub width: i32,
}

impl AddBias {
    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        gpu.launch(over_rows(c"add_bias", rows, self.width), self)
    }
}

#[repr(C)]
pub struct Gate {
    pub out: Address,
    pub gate_up: Address,
    pub width: i32,
    pub activation: i32,
}

impl Gate {
    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        gpu.launch(over_rows(c"gate", rows, self.width), self)
    }
}

#[repr(C)]
#[derive(Default)]
pub struct Multiply {
    pub out: Address,
    pub rows: Address,
    pub gates: Address,
    pub stride: i32,
    pub gate_stride: i32,
    pub width: i32,
    pub has_one_gate: i32,
    pub activation: i32,
    pub scale: f32,
}

impl Multiply {
    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        gpu.launch(over_rows(c"multiply", rows, self.width), self)
    }
}

#[repr(C)]
pub struct CapLogits {
    pub logits: Address,
    pub width: i32,
    pub cap: f32,
}

impl CapLogits {
    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        gpu.launch(over_rows(c"cap_logits", rows, self.width), self)
    }
}

#[repr(C)]
#[derive(Default)]
pub struct AddNorm {
    pub out: Address,
    pub rows: Address,
    pub delta: Address,
    pub scale: Address,
    pub width: i32,
    pub epsilon: f32,
}

impl AddNorm {
    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        let threads = (self.width as usize / VECTOR).next_multiple_of(WARP).min(1024);
        gpu.launch(Launch { kernel: c"add_norm", grid: [rows, 1], threads, shared_bytes: 0 }, self)
    }
}

#[repr(C)]
pub struct RopeWrite {
    pub qkv: Address,
    pub cache: Address,
    pub query_norm: Address,
    pub key_norm: Address,
    pub value_norm: Address,
    pub frequencies: Address,
    pub axes: Address,
    pub positions: Address,
    pub slots: Address,
    pub heads: i32,
    pub key_heads: i32,
    pub head_width: i32,
    pub pairs: i32,
    pub epsilon: f32,
    pub magnitude: f32,
}

impl RopeWrite {
    /// An entry of `frequencies`, from radians per position.
    pub fn frequency(radians: f64) -> u64 {
        ((radians / std::f64::consts::TAU).rem_euclid(1.0) * 2f64.powi(64)) as u64
    }

    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        let grid = [rows, ((self.heads + 2 * self.key_heads) as usize).div_ceil(4)];
        gpu.launch(Launch { kernel: c"rope_write", grid, threads: 4 * WARP, shared_bytes: 0 }, self)
    }
}
