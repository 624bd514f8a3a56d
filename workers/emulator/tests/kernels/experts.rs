use drover_cuda::kernels::{
    ExpertProduct, ExpertTiles, Format, GroupChoices, MixExperts, Route, activation_code,
};
use drover_shared::folder::Activation;

use crate::weights::matrix;
use crate::{Bench, UNTOUCHED, dot, gated, rounded};

#[test]
fn routing_takes_the_likeliest_experts_with_ties_to_the_first() {
    let Some(mut bench) = Bench::new() else { return };
    for (experts, chosen, normalized) in [(5, 2, true), (32, 32, false), (128, 8, true), (520, 10, false)] {
        let (tokens, stride) = (6, experts + 3);
        // Steps of a quarter make ties.
        let mut logits: Vec<f64> =
            bench.numbers(tokens * stride, 4.0).iter().map(|it| (it * 4.0).round() / 4.0).collect();
        logits.chunks_mut(stride).for_each(|row| row[experts..].fill(99.0));
        logits[5 * stride..].fill(f64::NAN);
        let (choices, weights) =
            (bench.put(&vec![9999; tokens * chosen]), bench.poisoned(4 * tokens * chosen));
        let (biases, scales) =
            (Vec::from_iter((0..experts).map(|it| (it % 3) as f64)), bench.numbers(experts, 2.0));
        let unbiased = logits.iter().enumerate().map(|(at, logit)| logit - (at % stride % 3) as f64);
        Route {
            biases: bench.put_f32(&biases),
            scales: bench.put_f32(&scales),
            choices,
            weights,
            logits: bench.put_f32(&Vec::from_iter(unbiased)),
            slots: bench.put(&[7, 0, 3, 1, -1, 2]),
            stride: stride as i32,
            experts: experts as i32,
            chosen: chosen as i32,
            normalized: normalized.into(),
        }
        .launch(&bench.gpu, tokens)
        .unwrap();

        let (choices, weights) =
            (bench.get::<i32>(choices, tokens * chosen), bench.get::<f32>(weights, tokens * chosen));
        for (token, row) in logits.chunks(stride).enumerate().take(4) {
            let mut ranked: Vec<usize> = (0..experts).collect();
            ranked.sort_by(|&a, &b| row[b].partial_cmp(&row[a]).unwrap());
            let total: f64 =
                ranked[..if normalized { chosen } else { experts }].iter().map(|&it| row[it].exp()).sum();
            for (rank, &expert) in ranked[..chosen].iter().enumerate() {
                assert_eq!(choices[token * chosen + rank], expert as i32);
                assert!(
                    (f64::from(weights[token * chosen + rank]) - scales[expert] * row[expert].exp() / total)
                        .abs()
                        < 1e-5
                );
            }
        }
        // Padding chooses nobody, and NaN still chooses experts that exist.
        assert_eq!(
            choices[4 * chosen..],
            Vec::from_iter(vec![-1; chosen].into_iter().chain(0..chosen as i32))
        );
    }
}

/// Choices that favour the first experts and never fall on the last. Every seventh token is padding.
fn uneven_choices(bench: &mut Bench, tokens: usize, chosen: usize, experts: usize) -> Vec<i32> {
    let mut choose =
        |token| if token % 7 == 3 { -1 } else { (bench.random.f64().powi(3) * (experts - 1) as f64) as i32 };
    (0..tokens * chosen).map(|choice| choose(choice / chosen)).collect()
}

#[test]
fn each_choice_is_multiplied_by_its_own_experts_matrix() {
    let Some(mut bench) = Bench::new() else { return };
    let (silu, gelu) = (Some(Activation::Silu), Some(Activation::Gelu));
    for (tokens, chosen, experts, inputs, outputs, activation, tile_rows, format) in [
        (1, 8, 128, 64, 16, silu, 8, Format::Bf16),
        (9, 4, 6, 1064, 40, gelu, 8, Format::Bf16),
        (9, 4, 6, 24, 56, None, 8, Format::Bf16),
        (90, 2, 5, 200, 72, silu, 64, Format::Bf16),
        (90, 2, 5, 8, 8, gelu, 64, Format::Bf16),
        (70, 3, 7, 96, 152, None, 64, Format::Bf16),
        (600, 2, 130, 32, 16, None, 64, Format::Bf16),
        (9, 4, 6, 200, 40, silu, 8, Format::Fp8),
        (70, 3, 7, 200, 40, None, 64, Format::Fp8),
        (9, 4, 6, 160, 24, None, 8, Format::Mxfp4),
        (70, 3, 7, 96, 40, Some(Activation::ClampedSwiglu), 64, Format::Mxfp4),
    ] {
        let (count, choices) = (tokens * chosen, uneven_choices(&mut bench, tokens, chosen, experts));
        let shape = ExpertTiles::new(count, experts);
        assert_eq!(shape.rows, tile_rows);
        let (order, tiles) = (bench.poisoned(4 * count), bench.poisoned(ExpertTiles::BYTES * shape.count));
        GroupChoices {
            order,
            tiles,
            choices: bench.put(&choices),
            count: count as i32,
            experts: experts as i32,
            tile_rows: shape.rows as i32,
            tile_count: shape.count as i32,
        }
        .launch(&bench.gpu)
        .unwrap();

        let (per_input, matrices) = if activation.is_some() { (chosen, 2) } else { (1, 1) };
        let input = bench.numbers(count / per_input * inputs, 1.0);
        let (stored, weights) = matrix(&mut bench, format, experts * matrices * outputs, inputs);
        let biases =
            bench.numbers(experts * matrices * outputs, if format == Format::Mxfp4 { 9.0 } else { 0.0 });
        let out = bench.poisoned(2 * count * outputs);
        ExpertProduct {
            out,
            input: bench.put_bf16(&input),
            weights: stored,
            biases: if format == Format::Mxfp4 { bench.put_f32(&biases) } else { 0 },
            rows: 0,
            out_stride: outputs as i32,
            order,
            tiles,
            inputs: inputs as i32,
            outputs: outputs as i32,
            choices_per_input: per_input as i32,
            activation: activation_code(activation),
        }
        .launch(&bench.gpu, shape)
        .unwrap();

        let expected = (0..count * outputs).map(|index| {
            let (choice, output) = (index / outputs, index % outputs);
            let Ok(expert) = usize::try_from(choices[choice]) else { return UNTOUCHED };
            let product = |matrix: usize| {
                let row = (expert * matrices + matrix) * outputs + output;
                biases[row]
                    + dot(&weights[row * inputs..][..inputs], &input[choice / per_input * inputs..][..inputs])
            };
            rounded(activation.map_or_else(|| product(0), |it| gated(it, product(0), product(1))))
        });
        bench.check_bf16(&format!("{tokens} tokens, {inputs} to {outputs}"), out, &Vec::from_iter(expected));
    }
}

#[test]
fn a_tokens_outputs_are_summed_by_their_weights() {
    let Some(mut bench) = Bench::new() else { return };
    for (tokens, chosen, width) in [(5, 1, 8), (5, 8, 2056)] {
        let choices = uneven_choices(&mut bench, tokens, chosen, 16);
        let (outputs, weights) =
            (bench.numbers(tokens * chosen * width, 1.0), bench.numbers(tokens * chosen, 1.0));
        let out = bench.poisoned(2 * tokens * width);
        MixExperts {
            out,
            outputs: bench.put_bf16(&outputs),
            choices: bench.put(&choices),
            weights: bench.put_f32(&weights),
            chosen: chosen as i32,
            width: width as i32,
        }
        .launch(&bench.gpu, tokens)
        .unwrap();
        let expected = (0..tokens * width).map(|index| {
            let own = index / width * chosen..(index / width + 1) * chosen;
            let sum =
                own.clone().map(|choice| weights[choice] * outputs[choice * width + index % width]).sum();
            if choices[own.start] < 0 { UNTOUCHED } else { rounded(sum) }
        });
        bench.check_bf16(&format!("width {width}"), out, &Vec::from_iter(expected));
    }
}
