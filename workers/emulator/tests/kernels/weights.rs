use drover_cuda::kernels::{Dequantize, ExpertProduct, ExpertTiles, Format, Weights};
use half::bf16;

use crate::{Bench, UNTOUCHED, dot, rounded};

const GROUP: usize = 32;

/// A float with a sign, then an exponent and a fraction of so many bits.
fn small_float(code: u8, exponent_bits: u32, fraction_bits: u32) -> f64 {
    let (exponent, fraction) =
        (code >> fraction_bits & ((1 << exponent_bits) - 1), code % (1 << fraction_bits));
    let bias = (1 << (exponent_bits - 1)) - 1;
    let significand = f64::from(exponent > 0) + f64::from(fraction) / f64::from(1 << fraction_bits);
    let sign = if code >> (exponent_bits + fraction_bits) == 1 { -1.0 } else { 1.0 };
    sign * significand * 2f64.powi(i32::from(exponent.max(1)) - bias)
}

/// A seeded matrix on the GPU, and its numbers as the kernels should see them.
pub fn matrix(bench: &mut Bench, format: Format, rows: usize, inputs: usize) -> (Weights, Vec<f64>) {
    let (count, groups) = (rows * inputs, inputs.div_ceil(GROUP));
    let (numbers, scales, values, factors): (_, _, Vec<f64>, Vec<f64>) = match format {
        Format::Bf16 => {
            let values = bench.numbers(count, 4.0 / (inputs as f64).sqrt());
            (bench.put_bf16(&values), 0, values, vec![1.0; rows * groups])
        }
        Format::Fp8 => {
            let codes =
                Vec::from_iter((0..count).map(|_| bench.random.u8(..0x7f) | bench.random.u8(..2) << 7));
            let factors = bench.numbers(rows * groups, 0.002);
            (
                bench.put(&codes),
                bench.put_f32(&factors),
                codes.iter().map(|&it| small_float(it, 4, 3)).collect(),
                factors,
            )
        }
        Format::Mxfp4 => {
            let codes = Vec::from_iter((0..count / 2).map(|_| bench.random.u8(..)));
            let powers = Vec::from_iter((0..rows * groups).map(|_| bench.random.u8(120..126)));
            let values = codes.iter().flat_map(|pair| [pair % 16, pair / 16]).map(|it| small_float(it, 2, 1));
            let factors = powers.iter().map(|&it| 2f64.powi(i32::from(it) - 127));
            (bench.put(&codes), bench.put(&powers), values.collect(), factors.collect())
        }
    };
    let scaled =
        |at: usize| bf16::from_f64(values[at] * factors[at / inputs * groups + at % inputs / GROUP]).to_f64();
    (Weights { numbers, scales, format, group_shift: GROUP.ilog2() as i32 }, (0..count).map(scaled).collect())
}

#[test]
fn rows_are_dequantized_exactly() {
    let Some(mut bench) = Bench::new() else { return };
    for (format, inputs) in [(Format::Fp8, 2056), (Format::Mxfp4, 96)] {
        let (weights, values) = matrix(&mut bench, format, 7, inputs);
        let out = bench.poisoned(2 * 5 * inputs);
        Dequantize { out, weights, first_row: 2, inputs: inputs as i32 }.launch(&bench.gpu, 5).unwrap();
        let expected = Vec::from_iter(values[2 * inputs..].iter().map(|&value| (value, 0.0)));
        bench.check_bf16(&format!("{format:?}"), out, &expected);
    }
}

#[test]
fn a_few_rows_pass_through_one_quantized_matrix() {
    let Some(mut bench) = Bench::new() else { return };
    let (rows, inputs, outputs, stride) = (11, 160, 24, 40);
    for format in [Format::Fp8, Format::Mxfp4] {
        let ((weights, values), input) =
            (matrix(&mut bench, format, outputs, inputs), bench.numbers(rows * inputs, 1.0));
        let out = bench.poisoned(2 * rows * stride);
        ExpertProduct {
            out,
            input: bench.put_bf16(&input),
            weights,
            rows: rows as i32,
            inputs: inputs as i32,
            outputs: outputs as i32,
            out_stride: stride as i32,
            choices_per_input: 1,
            ..ExpertProduct::default()
        }
        .launch(&bench.gpu, ExpertTiles::dense(rows))
        .unwrap();
        let product = |at: usize| {
            rounded(dot(&values[at % stride * inputs..][..inputs], &input[at / stride * inputs..]))
        };
        let expected =
            (0..rows * stride).map(|at| if at % stride < outputs { product(at) } else { UNTOUCHED });
        bench.check_bf16(&format!("{format:?}"), out, &Vec::from_iter(expected));
    }
}
