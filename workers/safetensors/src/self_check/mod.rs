//! Compares the fused path with the plain one, on this very GPU and driver, before a model is trusted to it.
//!
//! Both run a [`miniature`] of the model: the plain path on the CPU at 32 bits, and the fused path on every GPU in
//! use. The steps reach each kernel that the model will, and replay one graph on different inputs.

mod miniature;
mod noise;

use std::rc::Rc;

use drover_cuda::Fused;
use drover_cuda::driver::{Context, Gpu};
use drover_cuda::kernels::PAGE_TOKENS;
use drover_runtime::{Batch, Candidates, EngineError, ImageRows, Limits, LoadRequest, Mask, log_sum_exp};
use drover_shared::folder::{Family, Quantization};

use self::noise::Noise;
use crate::Target;
use crate::load::{tell_candle, thread_pool};
use crate::plain::Plain;

type Result<T> = std::result::Result<T, EngineError>;

/// A row's error over its size, both as root mean squares. Rounding to BF16 gives about 0.01.
const TOLERANCE: f32 = 0.06;

const CONTEXT: usize = 288;

/// Each step's name, and for each of two sequences its new tokens and outputs. Steps of up to 8 tokens replay a graph.
const STEPS: [(&str, [(usize, usize); 2]); 5] = [
    ("a prompt", [(257, 5), (3, 1)]),
    ("a prompt beside decoding", [(1, 1), (21, 4)]),
    ("a graph's replay", [(3, 3), (1, 1)]),
    ("a graph's replay on other inputs", [(1, 1), (2, 2)]),
    (IMAGE, [(0, 0), (20, 3)]),
];
const IMAGE: &str = "an image";
const MOST_OUTPUTS: usize = 8;

pub fn load_kernels(contexts: &[Context], image: &[u8]) -> Result<Vec<Rc<Gpu>>> {
    contexts.iter().map(|&context| Gpu::with_kernels(context, image).map(Rc::new)).collect()
}

/// For `drover doctor`: a model with every kind of layer, over all GPUs.
pub fn of_this_machine(image: &[u8]) -> Result<()> {
    tell_candle(1);
    let gpus = load_kernels(&Context::open(Context::count()?)?, image)?;
    let kinds = [
        (64, Some(Quantization::Mxfp4)),
        (96, Some(Quantization::Fp8)),
        (128, None),
        (256, None),
        (512, None),
    ];
    kinds
        .into_iter()
        .try_for_each(|(width, quantization)| run(&gpus, &miniature::every_kind(width), quantization))
}

pub fn run(gpus: &[Rc<Gpu>], family: &Family, quantization: Option<Quantization>) -> Result<()> {
    let (family, weights) = (miniature::of(family, gpus.len()), Noise::new(family, quantization)?);
    let request = LoadRequest { cache_tokens: 2 * CONTEXT as u32, parallel: 2, ..LoadRequest::default() };
    let limits = Limits { batch_tokens: CONTEXT, outputs: MOST_OUTPUTS, ..Limits::new(&request, CONTEXT) };
    let mut plain = Plain::load(&family, &weights, &limits, &Target::cpu(), thread_pool(1)?)?;
    let gpus: Vec<_> = gpus.iter().map(|gpu| (gpu.clone(), 1.0)).collect();
    let mut fused = Fused::load(&gpus, &family, &weights, &limits, 1)?;

    let (mut random, mut lengths) = (fastrand::Rng::with_seed(1), [0; 2]);
    let mask: Vec<u32> = (0..family.vocabulary.div_ceil(32)).map(|_| random.u32(..)).collect();
    let masks: Vec<_> = (0..MOST_OUTPUTS).map(|row| (row % 2 == 1).then_some(&mask[..])).collect();
    for (name, chunks) in STEPS {
        let mut batch = Batch::default();
        for (seq, (len, outputs)) in chunks.into_iter().enumerate().filter(|(_, (len, _))| *len > 0) {
            let tokens: Vec<u32> = (0..len).map(|_| random.u32(..family.vocabulary as u32)).collect();
            batch.push(seq, lengths[seq], &tokens, outputs);
            lengths[seq] += len;
            // The two sequences' pages alternate.
            batch
                .page_tables
                .extend((0..lengths[seq].div_ceil(PAGE_TOKENS)).map(|page| (2 * page + seq) as u32));
        }
        batch.image = (name == IMAGE).then(|| ImageRows {
            embeddings: (0..batch.tokens.len() * family.width).map(|_| 3.0 * random.f32() - 1.5).collect(),
            positions: (0..)
                .zip(batch.positions())
                .map(|(at, [time, ..])| [time, at / 5, at % 5, 0])
                .collect(),
            next_position: 0,
            is_bidirectional: true,
        });
        let rows = batch.output_rows().count();
        fused.submit(&batch)?;
        plain.step(&batch)?;
        fused.collect(&masks[..rows])?;
        for (row, &mask) in masks[..rows].iter().enumerate() {
            let found = fused.logits(row)?.to_vec();
            let error = relative_error(&found, plain.logits(row));
            tracing::debug!("self-check: row {row} of {name} is off by {error}");
            if error.is_nan() || error > TOLERANCE {
                return Err(EngineError::Failed(format!(
                    "the logits of {name} are off by {:.0}%",
                    100.0 * error
                )));
            }
            if !fused.candidates(row).is_some_and(|candidates| describes(candidates, &found, mask)) {
                return Err(EngineError::Failed(format!("the candidates of {name} do not match its logits")));
            }
        }
    }
    Ok(())
}

fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    let error: f32 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    (error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

fn describes(candidates: Candidates, logits: &[f32], mask: Option<Mask>) -> bool {
    let mut listed: Vec<_> = candidates.list.iter().map(|it| (it.token, it.score)).collect();
    listed.sort_by_key(|(token, _)| *token);
    let is_allowed = |token: u32| mask.is_none_or(|mask| mask[token as usize / 32] >> (token % 32) & 1 == 1);
    let all = (0..).zip(logits.iter().copied());
    let expected = all.filter(|&(token, logit)| logit > candidates.floor && is_allowed(token));
    !listed.is_empty() && expected.eq(listed) && (candidates.log_sum_exp - log_sum_exp(logits)).abs() < 1e-3
}
