//! A dense layer's product, whatever its weights are stored as.

use super::Step;
use crate::Result;
use crate::driver::{Address, Element, Product};
use crate::kernels::{Dequantize, ExpertProduct, ExpertTiles, Format, VECTOR};
use crate::stage::{Rows, stride};
use crate::weights::{Linear, Matrix};

/// Up to here, reading quantized weights is the cost, and they go straight to the tensor cores. Past it, they become
/// BF16 a slab at a time, for cuBLAS.
const FEW_ROWS: usize = 32;
const SLAB_BYTES: usize = 32 << 20;

impl Step<'_> {
    /// Without the bias.
    pub(super) fn product(
        &self,
        rows: &Rows,
        linear: &Linear,
        mut out: Address,
        element: Element,
    ) -> Result<()> {
        let (inputs, out_stride) = (linear.inputs, stride(linear.outputs));
        let number_bytes = if element == Element::F32 { 4 } else { 2 };
        let multiply = |out, right, columns| {
            self.gpu().multiply(&Product {
                out,
                out_stride,
                out_element: element,
                left: rows.address(),
                right,
                is_right_transposed: true,
                rows: rows.count,
                columns,
                depth: inputs,
                scale: 1.0,
                accumulates: false,
            })
        };
        for &Matrix { weights, rows: outputs, .. } in &linear.matrices {
            if weights.format == Format::Bf16 {
                multiply(out, weights.numbers, outputs)?;
            } else if rows.count <= FEW_ROWS && element == Element::Bf16 {
                ExpertProduct {
                    out,
                    input: rows.address(),
                    weights,
                    rows: rows.count as i32,
                    inputs: inputs as i32,
                    outputs: outputs as i32,
                    out_stride: out_stride as i32,
                    choices_per_input: 1,
                    ..ExpertProduct::default()
                }
                .launch(self.gpu(), ExpertTiles::dense(rows.count))?;
            } else {
                let height = outputs.min((SLAB_BYTES / 2 / inputs / VECTOR).max(1) * VECTOR);
                let slab = self.memory.scratch_of((2 * height * inputs).next_power_of_two())?;
                for first in (0..outputs).step_by(height) {
                    let count = height.min(outputs - first);
                    Dequantize {
                        out: slab.address(),
                        weights,
                        first_row: first as i32,
                        inputs: inputs as i32,
                    }
                    .launch(self.gpu(), count)?;
                    multiply(out + (first * number_bytes) as u64, slab.address(), count)?;
                }
            }
            out += (outputs * number_bytes) as u64;
        }
        Ok(())
    }
}
