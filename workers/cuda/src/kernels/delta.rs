//! `delta.cuh`.

use bytemuck::{Pod, Zeroable};

use super::WARP;
use crate::Result;
use crate::driver::{Address, Gpu, Launch};

/// Of a key, and of a value.
pub const MAX_DELTA_WIDTH: usize = 128;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Run {
    pub first_token: u32,
    pub tokens: u32,
    pub seq: u32,
    pub position: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeltaNet {
    pub out: Address,
    pub convolved: Address,
    pub mixed: Address,
    pub gates: Address,
    pub states: Address,
    pub convolution: Address,
    pub rates: Address,
    pub biases: Address,
    pub runs: Address,
    pub token_runs: Address,
    pub state_stride: u64,
    pub gate_stride: i32,
    pub key_heads: i32,
    pub value_heads: i32,
    pub key_width: i32,
    pub value_width: i32,
    pub taps: i32,
}

impl DeltaNet {
    pub fn launch(self, gpu: &Gpu, rows: usize, runs: usize) -> Result<()> {
        let [keys, values, key_width, value_width] =
            [2 * self.key_heads, self.value_heads, self.key_width, self.value_width].map(|it| it as usize);
        let launch =
            |kernel, grid, threads| gpu.launch(Launch { kernel, grid, threads, shared_bytes: 0 }, self);
        launch(c"delta_convolve", [rows, (keys + values).div_ceil(4)], 4 * WARP)?;
        launch(c"delta_keep", [runs, (keys * key_width + values * value_width).div_ceil(256)], 256)?;
        launch(c"delta_recur", [runs, values * value_width.div_ceil(16)], 4 * WARP)
    }
}
