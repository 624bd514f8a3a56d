use drover_cuda::driver::{Element, Product};
use drover_cuda::kernels::{AddBias, AddNorm, CapLogits, Gate, Gather, MAX_WIDTH, Multiply, activation_code};
use drover_shared::folder::Activation;

use crate::{Bench, UNTOUCHED, dot, gated, rms_norm, rounded};

const ROWS: usize = 3;

/// Less than a warp, uneven, more than a block, and the most.
const WIDTHS: [usize; 5] = [8, 576, 2056, 8200, MAX_WIDTH];

#[test]
fn gather_scales_the_rows_that_it_is_told_to_take() {
    let Some(mut bench) = Bench::new() else { return };
    for width in WIDTHS {
        let (values, order) = (bench.numbers(5 * width, 2.0), [4, 0, 4]);
        let (out, table) = (bench.poisoned(2 * ROWS * width), bench.put_bf16(&values));
        let indices = bench.put(&order.map(|index| index as u32));
        Gather { out, table, indices, width: width as i32, scale: 1.7 }.launch(&bench.gpu, ROWS).unwrap();
        let expected =
            order.iter().flat_map(|row| &values[row * width..][..width]).map(|it| rounded(it * 1.7));
        bench.check_bf16(&format!("width {width}"), out, &Vec::from_iter(expected));
    }
}

#[test]
fn add_bias_adds_to_every_row() {
    let Some(mut bench) = Bench::new() else { return };
    for width in WIDTHS {
        let (values, biases) = (bench.numbers(ROWS * width, 2.0), bench.numbers(width, 1.0));
        let (rows, bias) = (bench.put_bf16(&values), bench.put_f32(&biases));
        AddBias { rows, bias, width: width as i32 }.launch(&bench.gpu, ROWS).unwrap();
        let expected = values.iter().zip(biases.iter().cycle()).map(|(value, bias)| rounded(value + bias));
        bench.check_bf16(&format!("width {width}"), rows, &Vec::from_iter(expected));
    }
}

#[test]
fn gate_applies_each_activation_however_large_its_input() {
    let Some(mut bench) = Bench::new() else { return };
    for (width, activation) in WIDTHS
        .into_iter()
        .zip([Activation::ClampedSwiglu, Activation::Silu, Activation::Gelu].into_iter().cycle())
    {
        let mut values = bench.numbers(ROWS * 2 * width, 9.0);
        values[..2].copy_from_slice(&[-4096.0, 4096.0]);
        let (out, gate_up) = (bench.poisoned(2 * ROWS * width), bench.put_bf16(&values));
        let gate = Gate { out, gate_up, width: width as i32, activation: activation_code(Some(activation)) };
        gate.launch(&bench.gpu, ROWS).unwrap();
        let pairs = values.chunks(2 * width).flat_map(|row| row[..width].iter().zip(&row[width..]));
        let expected = pairs.map(|(&gate, &up)| rounded(gated(activation, gate, up)));
        bench.check_bf16(&format!("width {width}"), out, &Vec::from_iter(expected));
    }
}

#[test]
fn add_norm_adds_or_normalizes_or_both() {
    let Some(mut bench) = Bench::new() else { return };
    for width in WIDTHS {
        for (adds, normalizes) in [(true, true), (true, false), (false, true)] {
            let (values, scales) = (bench.numbers(ROWS * width, 0.5), bench.numbers(width, 2.0));
            let deltas = bench.numbers(ROWS * width, f64::from(adds));
            let (out, rows) = (bench.poisoned(2 * ROWS * width), bench.put_bf16(&values));
            AddNorm {
                out: if normalizes { out } else { 0 },
                rows,
                delta: if adds { bench.put_bf16(&deltas) } else { 0 },
                scale: if normalizes { bench.put_f32(&scales) } else { 0 },
                width: width as i32,
                epsilon: 0.03125,
            }
            .launch(&bench.gpu, ROWS)
            .unwrap();

            let case = format!("width {width}, {adds}, {normalizes}");
            let sums: Vec<f64> = values.iter().zip(&deltas).map(|(value, delta)| value + delta).collect();
            bench.check_bf16(&case, rows, &Vec::from_iter(sums.iter().copied().map(rounded)));
            let normed = sums.chunks(width).flat_map(|row| rms_norm(row, &scales, 0.03125));
            let expected = normed.map(|value| if normalizes { rounded(value) } else { UNTOUCHED });
            bench.check_bf16(&case, out, &Vec::from_iter(expected));
        }
    }
}

#[test]
fn a_product_takes_row_major_matrices_either_way_round() {
    let Some(mut bench) = Bench::new() else { return };
    let (rows, columns, depth, stride) = (5, 13, 24, 16);
    for is_right_transposed in [true, false] {
        let (left, right) = (bench.numbers(rows * depth, 1.0), bench.numbers(columns * depth, 1.0));
        let before = bench.numbers(rows * stride, 1.0);
        let product = Product {
            out: bench.put_bf16(&before),
            out_stride: stride,
            out_element: Element::Bf16,
            left: bench.put_bf16(&left),
            right: bench.put_bf16(&right),
            is_right_transposed,
            rows,
            columns,
            depth,
            scale: 0.5,
            accumulates: true,
        };
        bench.gpu.multiply(&product).unwrap();
        let expected = before.iter().enumerate().map(|(index, before)| {
            let (row, column) = (index / stride, index % stride);
            let at = |i| if is_right_transposed { column * depth + i } else { i * columns + column };
            let other: Vec<f64> = (0..depth).filter(|_| column < columns).map(|i| right[at(i)]).collect();
            rounded(before + 0.5 * dot(&left[row * depth..][..depth], &other))
        });
        bench.check_bf16("a product", product.out, &Vec::from_iter(expected));
    }
}

#[test]
fn multiply_scales_rows_by_no_gate_by_one_or_by_one_for_each_number() {
    let Some(mut bench) = Bench::new() else { return };
    for (width, gate_count) in [(8, 0), (40, 1), (2056, 2056)] {
        let (stride, gate_stride) = (width + 16, width + 8);
        let (rows, gates) = (bench.numbers(ROWS * stride, 2.0), bench.numbers(ROWS * gate_stride, 4.0));
        let out = bench.poisoned(2 * ROWS * width);
        Multiply {
            out,
            rows: bench.put_bf16(&rows),
            gates: if gate_count > 0 { bench.put_bf16(&gates) } else { 0 },
            stride: stride as i32,
            gate_stride: gate_stride as i32,
            width: width as i32,
            has_one_gate: (gate_count == 1).into(),
            activation: activation_code(Some(Activation::Sigmoid)),
            scale: 0.75,
        }
        .launch(&bench.gpu, ROWS)
        .unwrap();
        let expected = (0..ROWS * width).map(|index| {
            let (row, column) = (index / width, index % width);
            let gate =
                column.checked_rem(gate_count).map_or(f64::INFINITY, |at| gates[row * gate_stride + at]);
            rounded(0.75 * gated(Activation::Sigmoid, gate, rows[row * stride + column]))
        });
        bench.check_bf16(&format!("width {width}"), out, &Vec::from_iter(expected));
    }
}

#[test]
fn logits_are_capped() {
    let Some(mut bench) = Bench::new() else { return };
    let values = bench.numbers(ROWS * 2056, 200.0);
    let logits = bench.put_f32(&values);
    CapLogits { logits, width: 2056, cap: 30.0 }.launch(&bench.gpu, ROWS).unwrap();
    for (found, value) in bench.get::<f32>(logits, values.len()).into_iter().zip(values) {
        assert!((f64::from(found) - 30.0 * (value / 30.0).tanh()).abs() < 1e-4, "{value} became {found}");
    }
}
