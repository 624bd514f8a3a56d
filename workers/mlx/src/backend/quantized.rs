//! Products with packed weights. mlx-rs knows only the affine mode, so these call MLX's C interface.
#![allow(unsafe_code)]

use std::ffi::CStr;

use drover_runtime::EngineError;
use mlx_rs::{Array, Dtype, Stream};
use mlx_sys::{mlx_array, mlx_optional_dtype, mlx_optional_int, mlx_stream};

use crate::error::Result;

const NONE: mlx_array = mlx_array { ctx: std::ptr::null_mut() };

/// `[outputs, inputs]`, or a stack of those.
#[derive(Clone)]
pub struct Quantized {
    pub words: Array,
    pub scales: Array,
    pub biases: Option<Array>,
    pub mode: &'static CStr,
    pub group: i32,
    pub bits: i32,
}

impl Quantized {
    /// The input times the transpose.
    pub fn multiply(&self, input: &Array) -> Result<Array> {
        // SAFETY: see `call`.
        self.call(|out, [words, scales, biases], [group, bits], stream| unsafe {
            let mode = self.mode.as_ptr();
            mlx_sys::mlx_quantized_matmul(
                out,
                input.as_ptr(),
                words,
                scales,
                biases,
                true,
                group,
                bits,
                mode,
                stream,
            )
        })
    }

    /// As `multiply`, with the matrix of the stack that `choices` names for each row.
    pub fn gather(&self, input: &Array, choices: &Array, sorted: bool) -> Result<Array> {
        let (input, choices, mode) = (input.as_ptr(), choices.as_ptr(), self.mode.as_ptr());
        // SAFETY: see `call`.
        self.call(|out, [words, scales, biases], [group, bits], stream| unsafe {
            mlx_sys::mlx_gather_qmm(
                out, input, words, scales, biases, NONE, choices, true, group, bits, mode, sorted, stream,
            )
        })
    }

    pub fn unpack(&self, dtype: Dtype) -> Result<Array> {
        let dtype = mlx_optional_dtype { value: dtype.into(), has_value: true };
        // SAFETY: see `call`.
        self.call(|out, [words, scales, biases], [group, bits], stream| unsafe {
            mlx_sys::mlx_dequantize(
                out,
                words,
                scales,
                biases,
                group,
                bits,
                self.mode.as_ptr(),
                NONE,
                dtype,
                stream,
            )
        })
    }

    pub fn rows(&self, indices: &Array) -> Result<Self> {
        let take = |array: &Array| array.take_axis(indices, 0);
        let biases = self.biases.as_ref().map(take).transpose()?;
        Ok(Self { words: take(&self.words)?, scales: take(&self.scales)?, biases, ..*self })
    }

    /// Every handle outlives the operation, which checks shapes itself and takes a null one for an absent array.
    fn call(
        &self,
        operation: impl FnOnce(*mut mlx_array, [mlx_array; 3], [mlx_optional_int; 2], mlx_stream) -> i32,
    ) -> Result<Array> {
        let arrays =
            [self.words.as_ptr(), self.scales.as_ptr(), self.biases.as_ref().map_or(NONE, Array::as_ptr)];
        let sizes = [self.group, self.bits].map(|value| mlx_optional_int { value, has_value: true });
        let (mut out, stream) = (NONE, Stream::thread_local_or_default());
        match operation(&mut out, arrays, sizes, stream.as_ptr()) {
            // SAFETY: the operation made a new array, which nothing else owns.
            0 => Ok(unsafe { Array::from_ptr(out) }),
            _ => Err(EngineError::Failed(format!("MLX refused weights in its {:?} mode", self.mode)).into()),
        }
    }
}
