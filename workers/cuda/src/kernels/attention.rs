//! `attention.cuh`.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};
use drover_shared::folder::Heads;

use super::WARP;
use crate::Result;
use crate::driver::{Address, Gpu, Launch};

/// `merge_splits` gives each a lane.
pub const MAX_SPLITS: usize = WARP;

const THREADS: usize = 4 * WARP;

/// One instance of `attend`.
#[derive(Clone, Copy)]
pub struct AttentionKernel {
    pub(super) name: &'static CStr,
    width: usize,
    /// Fetched at a time.
    pub keys: usize,
    /// In a tile: its tokens times the query heads of a key head.
    pub rows: usize,
}

pub(super) const ATTENTION_KERNELS: [AttentionKernel; 5] = [
    AttentionKernel { name: c"attention_64", width: 64, keys: 64, rows: 64 },
    AttentionKernel { name: c"attention_96", width: 96, keys: 64, rows: 64 },
    AttentionKernel { name: c"attention_128", width: 128, keys: 64, rows: 64 },
    AttentionKernel { name: c"attention_256", width: 256, keys: 32, rows: 64 },
    AttentionKernel { name: c"attention_512", width: 512, keys: 16, rows: 32 },
];

impl AttentionKernel {
    /// The narrowest that holds such a head, if a tile of it holds one token's queries.
    pub fn for_heads(heads: Heads) -> Option<Self> {
        let narrowest = ATTENTION_KERNELS.into_iter().find(|kernel| kernel.width >= heads.width);
        narrowest.filter(|kernel| kernel.rows >= heads.queries / heads.keys)
    }

    /// How many blocks the GPU runs at once.
    pub fn resident_blocks(&self, gpu: &Gpu) -> Result<usize> {
        gpu.resident_blocks(self.name, THREADS, self.shared_bytes())
    }

    /// Two buffers of keys and of values, and for the widest heads the queries.
    pub(super) fn shared_bytes(&self) -> usize {
        let queries = if self.rows < 64 { self.rows } else { 0 };
        (4 * self.keys + queries) * (self.width + 8) * 2
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct AttentionTile {
    pub first_token: u32,
    pub tokens: u32,
    pub position: u32,
    pub table: u32,
    pub split: u32,
    pub splits: u32,
    pub partial: u32,
    pub ahead: u32,
}

#[repr(C)]
pub struct Attention {
    pub out: Address,
    pub partials: Address,
    pub partial_lse: Address,
    pub qkv: Address,
    pub cache: Address,
    pub sinks: Address,
    pub tiles: Address,
    pub page_tables: Address,
    pub table_stride: i32,
    pub row_heads: i32,
    pub heads: i32,
    pub key_heads: i32,
    pub head_width: i32,
    pub window: i32,
    pub scale: f32,
}

impl Attention {
    /// The `window` of a layer that sees every key.
    pub const NO_WINDOW: usize = 1 << 30;

    pub fn launch(self, gpu: &Gpu, kernel: AttentionKernel, tiles: usize) -> Result<()> {
        let (grid, shared_bytes) = ([self.key_heads as usize, tiles], kernel.shared_bytes());
        gpu.launch(Launch { kernel: kernel.name, grid, threads: THREADS, shared_bytes }, self)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SplitToken {
    pub token: u32,
    pub splits: u32,
    pub partial: u32,
    pub stride: u32,
}

#[repr(C)]
pub struct MergeSplits {
    pub out: Address,
    pub partials: Address,
    pub partial_lse: Address,
    pub tokens: Address,
    pub heads: i32,
    pub head_width: i32,
}

impl MergeSplits {
    pub fn launch(self, gpu: &Gpu, tokens: usize) -> Result<()> {
        let grid = [tokens, (self.heads as usize).div_ceil(4)];
        gpu.launch(Launch { kernel: c"merge_splits", grid, threads: 4 * WARP, shared_bytes: 0 }, self)
    }
}
