//! The kernel against attention by its definition.

use super::{Attention, HIDDEN};
use crate::avx2::lanes::{Half, Rows, is_supported};

fn decode(half: Half) -> f64 {
    let size = match half >> 10 & 31 {
        0 => 0.0,
        31 => f64::INFINITY,
        exponent => f64::from(1024 + half % 1024) * 2f64.powi(i32::from(exponent) - 25),
    };
    if half >> 15 == 1 { -size } else { size }
}

/// Rows by index and head, with the heads side by side as in llama.cpp's cache.
fn rows<T>(data: &[T], width: usize, heads: usize) -> Rows<'_, T> {
    Rows { data, width, stride: width * heads, head_stride: width }
}

fn by_definition(problem: &Attention, token: usize, head: usize) -> Vec<f64> {
    let (mut sums, mut total) = (vec![0.0; problem.values.width], 0.0);
    for (cell, &bias) in problem.mask.row(token, 0).iter().enumerate() {
        let pairs = problem.queries.row(token, head).iter().zip(problem.keys.row(cell, head / problem.group));
        let product: f64 = pairs.map(|(&query, &key)| f64::from(query) * decode(key)).sum();
        let weight = (product * f64::from(problem.scale) + decode(bias)).exp();
        total += weight;
        for (sum, &value) in sums.iter_mut().zip(problem.values.row(cell, head / problem.group)) {
            *sum += weight * decode(value);
        }
    }
    sums.into_iter().map(|sum| if total > 0.0 { sum / total } else { 0.0 }).collect()
}

#[test]
fn any_shape_and_mask_on_any_number_of_threads() {
    if !is_supported() {
        return eprintln!("skipped: this processor has no AVX2, so the kernel is never used");
    }
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (tokens, group, shared) = (random.usize(1..20), random.usize(1..9), random.usize(1..3));
        let (key_width, value_width) = (random.usize(1..4) * 32, random.usize(1..4) * 32);
        let (cells, heads, threads) = (random.usize(1..700), group * shared, random.usize(1..12));
        let mut number = || random.u16(0x2000..0x4200) | random.u16(0..2) << 15;
        let mut numbers = |count: usize| (0..count).map(|_| number()).collect::<Vec<_>>();
        let (keys, values) = (numbers(cells * shared * key_width), numbers(cells * shared * value_width));
        let queries: Vec<_> =
            numbers(tokens * heads * key_width).into_iter().map(|it| decode(it) as f32).collect();
        // Long runs that are hidden, visible, interleaved with other sequences, or biased.
        let mut mask = Vec::new();
        while mask.len() < tokens * cells {
            let choices = [[HIDDEN, HIDDEN], [0, 0], [0, HIDDEN], [0xBC00, 0x4000]][random.usize(0..4)];
            mask.extend((0..random.usize(1..500)).map(|_| choices[random.usize(0..2)]));
        }
        let problem = Attention {
            queries: rows(&queries, key_width, heads),
            keys: rows(&keys, key_width, shared),
            values: rows(&values, value_width, shared),
            mask: rows(&mask, cells, 1),
            tokens,
            heads,
            group,
            scale: [0.1, 1.0][random.usize(0..2)],
        };
        let mut emitted = vec![0; tokens * heads];
        for thread in 0..threads {
            let check = |token: usize, head: usize, row: &[f32]| {
                emitted[token * heads + head] += 1;
                for (&ours, exact) in row.iter().zip(by_definition(&problem, token, head)) {
                    assert!((f64::from(ours) - exact).abs() < 1e-4, "seed {seed}: {ours} is not {exact}");
                }
            };
            // SAFETY: the processor was checked above.
            unsafe { problem.solve(thread, threads, check) };
        }
        assert!(emitted.iter().all(|&times| times == 1), "seed {seed}");
    }
}
