use drover_cuda::kernels::{DeltaNet, Run};
use drover_shared::folder::Delta;
use half::bf16;

use crate::{Bench, ROUNDING, UNTOUCHED, dot, sigmoid};

/// Each sequence's tokens in three steps. Some are fewer than the convolution's taps.
const STEPS: [[usize; 2]; 3] = [[9, 1], [1, 2], [2, 20]];
const LENGTH: usize = 23;

/// One layer's parameters, and one sequence's inputs.
struct Case<'a> {
    shape: Delta,
    convolution: &'a [f64],
    rates: &'a [f64],
    biases: &'a [f64],
    mixed: Vec<f64>,
    gates: Vec<f64>,
}

impl Case<'_> {
    /// Of the channels from `first` on.
    fn head(&self, token: usize, first: usize, width: usize, is_unit: bool) -> Vec<f64> {
        let (channels, taps) = (self.shape.channels(), self.shape.taps);
        let term = |tap: usize, channel| {
            let earlier = (token + tap + 1).checked_sub(taps)?;
            Some(self.mixed[earlier * channels + channel] * self.convolution[tap * channels + channel])
        };
        let sums =
            (first..first + width).map(|channel| (0..taps).filter_map(|tap| term(tap, channel)).sum::<f64>());
        let row = Vec::from_iter(sums.map(|x| x * sigmoid(x)));
        let length = if is_unit { (dot(&row, &row) + 1e-6).sqrt() } else { 1.0 };
        row.iter().map(|x| bf16::from_f64(x / length).to_f64()).collect()
    }

    /// A row for each token.
    fn outputs(&self) -> Vec<Vec<f64>> {
        let Delta { key_heads, value_heads, key_width, value_width, .. } = self.shape;
        let mut outputs = vec![Vec::new(); LENGTH];
        for head in 0..value_heads {
            let (mut state, key_head) =
                (vec![vec![0.0; key_width]; value_width], head * key_heads / value_heads);
            for (token, output) in outputs.iter_mut().enumerate() {
                let [query, key] =
                    [0, key_heads].map(|it| self.head(token, (it + key_head) * key_width, key_width, true));
                let values =
                    self.head(token, 2 * key_heads * key_width + head * value_width, value_width, false);
                let [strength, time] =
                    [0, value_heads].map(|it| self.gates[token * 2 * value_heads + it + head]);
                let fade = (self.rates[head] * (time + self.biases[head]).exp().ln_1p()).exp();
                for (column, value) in state.iter_mut().zip(values) {
                    let change = (value - fade * dot(column, &key)) * sigmoid(strength);
                    column.iter_mut().zip(&key).for_each(|(cell, key)| *cell = fade * *cell + change * key);
                    output.push(dot(column, &query) / (key_width as f64).sqrt());
                }
            }
        }
        outputs
    }
}

#[test]
fn a_delta_net_carries_each_sequences_state_from_step_to_step() {
    let Some(mut bench) = Bench::new() else { return };
    for (key_heads, value_heads, key_width, value_width, taps) in [(1, 2, 128, 128, 4), (3, 3, 72, 24, 2)] {
        let shape = Delta { key_heads, value_heads, key_width, value_width, taps };
        let (channels, width) = (shape.channels(), value_heads * value_width);
        let (convolution, biases) = (bench.numbers(taps * channels, 1.0), bench.numbers(value_heads, 1.0));
        let rates = Vec::from_iter(bench.numbers(value_heads, 0.3).iter().map(|rate| -rate.abs()));
        let cases = [(); 2].map(|()| {
            let (mixed, gates) =
                (bench.numbers(LENGTH * channels, 2.0), bench.numbers(LENGTH * 2 * value_heads, 3.0));
            Case { shape, convolution: &convolution, rates: &rates, biases: &biases, mixed, gates }
        });
        let (outputs, mut done) = (cases.each_ref().map(Case::outputs), [0; 2]);
        let states = bench.poisoned(4 * 2 * shape.state_numbers());
        for step in STEPS {
            let (mut runs, mut token_runs, mut mixed, mut gates, mut expected) =
                (vec![], vec![], vec![], vec![], vec![]);
            for (seq, (case, count)) in cases.iter().zip(step).enumerate() {
                let [first_token, tokens, position] =
                    [token_runs.len(), count, done[seq]].map(|it| it as u32);
                runs.push(Run { first_token, tokens, seq: seq as u32, position });
                token_runs.extend(vec![seq as i32; count]);
                mixed.extend(&case.mixed[done[seq] * channels..][..count * channels]);
                gates.extend(&case.gates[done[seq] * 2 * value_heads..][..count * 2 * value_heads]);
                let own = outputs[seq][done[seq]..][..count].concat();
                expected.extend(own.into_iter().map(|value| (value, value.abs() * ROUNDING + 2e-4)));
                done[seq] += count;
            }
            // Padding, as in a graph.
            runs.push(bytemuck::Zeroable::zeroed());
            token_runs.push(-1);
            expected.resize(token_runs.len() * width, UNTOUCHED);
            let out = bench.poisoned(2 * expected.len());
            DeltaNet {
                out,
                convolved: bench.poisoned(2 * token_runs.len() * channels),
                mixed: bench.put_bf16(&mixed),
                gates: bench.put_bf16(&gates),
                states,
                convolution: bench.put_f32(&convolution),
                rates: bench.put_f32(&rates),
                biases: bench.put_f32(&biases),
                runs: bench.put(&runs),
                token_runs: bench.put(&token_runs),
                state_stride: shape.state_numbers() as u64,
                gate_stride: 2 * value_heads as i32,
                key_heads: key_heads as i32,
                value_heads: value_heads as i32,
                key_width: key_width as i32,
                value_width: value_width as i32,
                taps: taps as i32,
            }
            .launch(&bench.gpu, token_runs.len(), runs.len())
            .unwrap();
            bench.check_bf16(&format!("{shape:?}, {step:?}"), out, &expected);
        }
    }
}
