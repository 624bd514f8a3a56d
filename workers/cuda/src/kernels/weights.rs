//! `weights.cuh`.

use super::over_rows;
use crate::Result;
use crate::driver::{Address, Gpu};

#[repr(i32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Bf16,
    Fp8,
    Mxfp4,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Weights {
    pub numbers: Address,
    pub scales: Address,
    pub format: Format,
    pub group_shift: i32,
}

#[repr(C)]
pub struct Dequantize {
    pub out: Address,
    pub weights: Weights,
    pub first_row: i32,
    pub inputs: i32,
}

impl Dequantize {
    pub fn launch(self, gpu: &Gpu, rows: usize) -> Result<()> {
        gpu.launch(over_rows(c"dequantize", rows, self.inputs), self)
    }
}
