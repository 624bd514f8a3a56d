//! Answers `--plan`. llama.cpp lays a few contexts out without allocating them, and the costs follow from their sizes.
//!
//! It does so for the CPU, since merely opening a GPU takes memory there that it may not have to spare. A GPU holds the
//! same caches and much the same buffers.

use std::path::Path;

use drover_runtime::{ENCODED_IMAGE_BYTES, EngineError, LoadRequest, gpu_overhead, process_overhead};
use drover_shared::{Cost, Footprint, Plan, Weights};
use llama_cpp_2::model::params::LlamaModelParams;

use crate::context::Context;
use crate::model::Model;
use crate::projector::Needs;
use crate::{embedder, head, load};

/// Larger than the windows of two requests.
const TOKENS: u32 = 1 << 17;
const BATCH: u32 = 512;

/// llama.cpp pads a cache to a multiple of this many cells.
const PADDING: usize = 256;

pub fn plan(request: &LoadRequest) -> Result<Plan, EngineError> {
    let invalid = |error: &dyn std::error::Error| EngineError::Invalid(error.to_string());
    let files = drover_shared::inspect(Path::new(&request.path)).map_err(|error| invalid(&error))?;
    load::start()?;
    let parameters = LlamaModelParams::default().with_devices(&[]).map_err(|error| invalid(&error))?;
    let parameters = parameters.with_n_gpu_layers(0).with_no_alloc(true);
    let (model, mut on_gpu) = if request.embeds {
        let model = Model::open(request, parameters)?;
        (model, of_embedder(model, request)?)
    } else {
        let model = load::text_model(request, parameters)?;
        (model, of_text_model(model)?)
    };
    let adapter =
        request.adapter.as_ref().and_then(|path| std::fs::metadata(path).ok()).map_or(0, |it| it.len());
    on_gpu.weights = Weights { output: files.weights.output.saturating_add(adapter), ..files.weights };

    let mut on_cpu = on_gpu.clone();
    on_cpu.scratch += process_overhead(model.vocabulary());
    let logits = 4.0 * model.vocabulary() as f64;
    if request.embeds {
        // llama.cpp keeps room for every token's logits, although none is read.
        let reads_whole = on_cpu.scratch.per_token_squared > 0.0;
        on_cpu.scratch.per_token += if reads_whole { logits } else { 0.0 };
        on_cpu.scratch.fixed += logits * f64::from(BATCH);
    }
    add_projector(&mut on_cpu, Needs::of(request, false), ENCODED_IMAGE_BYTES);
    add_projector(&mut on_gpu, Needs::of(request, true), 0);
    on_gpu.scratch += gpu_overhead();
    on_gpu.weights.output = on_gpu.weights.output.saturating_add(files.tied_bytes);
    // The mask grows with the batch times the cache.
    Ok(Plan { on_cpu, on_gpu, offloads: true, most_batch_tokens: Some(2048) })
}

/// An image that must go in one step may enlarge the batch that was planned.
fn add_projector(footprint: &mut Footprint, needs: Needs, encoded_bytes: usize) {
    if needs.bytes > 0 {
        let Footprint { weights, scratch, window_tokens, .. } = footprint;
        let more = needs.batch_tokens().saturating_sub(BATCH as usize) as f64;
        weights.output = weights.output.saturating_add(needs.bytes as u64);
        scratch.fixed += more * scratch.per_batch_token + encoded_bytes as f64;
        scratch.per_token += more * scratch.per_batch_and_cache_token;
        window_tokens.fixed += more;
    }
}

fn of_text_model(model: &'static Model) -> Result<Footprint, EngineError> {
    let limits = |cache_tokens, batch_tokens, parallel| {
        let limits =
            model.limits(&LoadRequest { cache_tokens, batch_tokens, parallel, ..LoadRequest::default() });
        drover_runtime::Limits { cache_tokens: cache_tokens as usize, ..limits }
    };
    let measure = |cache_tokens, batch_tokens| -> Result<(f64, f64), EngineError> {
        let limits = limits(cache_tokens, batch_tokens, 1);
        let (mut cache, mut scratch) = Context::new(model, model.context_parameters(&limits))?.measure();
        if model.has_head {
            let of_head = Context::new(model, head::context_parameters(model, &limits))?.measure();
            (cache, scratch) = (cache + of_head.0, scratch + of_head.1);
        }
        Ok((cache, scratch))
    };
    let (base, longer, wider) =
        (measure(TOKENS, BATCH)?, measure(2 * TOKENS, BATCH)?, measure(TOKENS, 2 * BATCH)?);
    let (tokens, batch) = (f64::from(TOKENS), f64::from(BATCH));

    // Only sliding-window layers grow with the batch, and what is left over is each sequence's recurrent state.
    let [one, two] = [1, 2].map(|parallel| limits(TOKENS, BATCH, parallel).sequences + 1);
    let (per_token, window_token) = ((longer.0 - base.0) / tokens, (wider.0 - base.0) / batch);
    let window_cells = (model.window * one + BATCH as usize).next_multiple_of(PADDING) as f64;
    let state = ((base.0 - per_token * tokens - window_token * window_cells) / one as f64).max(0.0);
    let per_sequence = |each: f64| Cost {
        fixed: each * (2 * one - two) as f64,
        per_request: each * (two - one) as f64,
        ..Cost::default()
    };
    let mut window_tokens = per_sequence(model.window as f64);
    window_tokens += Cost { fixed: PADDING as f64, per_batch_token: 1.0, ..Cost::default() };

    let mask = ((longer.1 - base.1) / tokens / batch).max(0.0);
    let per_batch_token = ((wider.1 - base.1) / batch - mask * tokens).max(0.0);
    // Each request has a row of logits, and so has each draft token: once where they are computed, and once to be read.
    let logits = 4.0 * model.vocabulary() as f64;
    let scratch = Cost {
        fixed: (base.1 - (per_batch_token + mask * tokens) * batch).max(0.0) + 64.0 * logits,
        per_request: 2.0 * logits,
        per_batch_token,
        per_batch_and_cache_token: mask,
        ..Cost::default()
    };
    Ok(Footprint {
        cache: Cost { per_token, ..per_sequence(state) },
        window_tokens,
        window_token_bytes: window_token as u64,
        scratch,
        ..Footprint::default()
    })
}

/// Fits a parabola to three contexts.
fn of_embedder(model: &'static Model, request: &LoadRequest) -> Result<Footprint, EngineError> {
    let measure = |multiple: usize| -> Result<f64, EngineError> {
        let parameters = embedder::Layout::of(model, request, multiple * BATCH as usize).parameters(request);
        let (cache, scratch) = Context::new(model, parameters)?.measure();
        Ok(cache + scratch)
    };
    let (one, two, three, step) = (measure(1)?, measure(2)?, measure(3)?, f64::from(BATCH));
    let curve = ((three - 2.0 * two + one) / 2.0).max(0.0);
    let slope = (two - one - 3.0 * curve).max(0.0);
    let scratch = Cost {
        fixed: (one - slope - curve).max(0.0),
        per_token: slope / step,
        per_token_squared: curve / step / step,
        ..Cost::default()
    };
    Ok(Footprint { scratch, ..Footprint::default() })
}
