//! Loads a model that writes text, with its draft model and its prompt cache.

use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use drover_shared::fingerprint;

use crate::engine::{Cuts, Engine, EngineError, LoadRequest, Loaded, PieceKind, Token, Tokenizer};
use crate::generation::Generation;
use crate::images::Encodings;
use crate::model::Model;
use crate::prompt_cache::{Memory, PromptCache, hash};
use crate::scheduler::{Draft, Scheduler};

/// Raise it when saved bytes change their meaning within one version of Drover.
const PROMPT_CACHE_FORMAT: u32 = 2;

/// The sizes of one family pad their vocabularies differently, by up to this much.
const MAX_PADDING: usize = 512;

pub fn load<E: Engine>(
    request: &LoadRequest,
    memory: Memory,
) -> Result<(Model, Scheduler<E>, Receiver<Generation>), EngineError> {
    let files = files_of(request);
    let Loaded { engine, tokenizer, vision, mut limits, about, cache_layout } = E::load(request)?;
    if files != files_of(request) {
        return Err(EngineError::Invalid(
            "its files changed during the load; try again once they are whole".into(),
        ));
    }
    // Recurrent state needs a fork from before every draft, which must not copy the whole cache.
    if request.speculation == Some(false) || limits.cuts == Cuts::Never && !limits.forks.share() {
        limits.draft_tokens = 0;
    }
    let draft = draft_request(request).map(|draft| load_draft::<E>(&draft, &*tokenizer)).transpose()?;
    let identity =
        format!("{PROMPT_CACHE_FORMAT} {} {} {cache_layout} {files}", env!("CARGO_PKG_VERSION"), E::BACKEND);
    let prompts = PromptCache::new(request, &identity, memory);
    let parallel = (request.parallel as usize).min(limits.sequences).min(limits.batch_tokens);
    let (submit, arrivals) = mpsc::channel();
    tracing::info!(limits.context, limits.cache_tokens, parallel, request.threads, "loaded {}", request.path);
    let model = Model::new(tokenizer, vision.clone(), about, limits, parallel, submit);
    let (encodings, threads) = (vision.map(Encodings::new), request.threads as usize);
    Ok((model, Scheduler::new(engine, limits, prompts, draft, encodings, parallel, threads), arrivals))
}

/// The load of the draft model, if one is wanted. It goes whole onto the last of the GPUs.
pub fn draft_request(request: &LoadRequest) -> Option<LoadRequest> {
    // Not every engine takes a share of zero.
    let share = |gpu: u32| if gpu == request.gpus { 1.0 } else { 1e-6 };
    Some(LoadRequest {
        path: request.draft.clone().filter(|_| request.speculation != Some(false))?,
        adapter: None,
        draft: None,
        vision: false,
        projector: None,
        speculation: Some(false),
        gpu_layers: None,
        cpu_moe: false,
        cpu_expert_layers: 0,
        tensor_split: (1..=request.gpus).map(share).collect(),
        ..request.clone()
    })
}

/// Changes with the files of the model, its adapter or its projector.
pub fn files_of(request: &LoadRequest) -> String {
    let [model, adapter, projector] =
        [Some(&request.path), request.adapter.as_ref(), request.projector.as_ref()]
            .map(|path| path.map(|path| fingerprint(Path::new(path))).unwrap_or_default());
    format!("{:032x}", hash(&[model.as_bytes(), b"adapter", adapter.as_bytes(), projector.as_bytes()]))
}

fn load_draft<E: Engine>(request: &LoadRequest, main: &dyn Tokenizer) -> Result<Draft<E>, EngineError> {
    let refused = |problem: String| EngineError::Invalid(format!("the draft {} {problem}", request.path));
    let Loaded { engine, tokenizer, limits, .. } = E::load(request).map_err(|error| match error {
        EngineError::Invalid(reason) => refused(format!("cannot be loaded: {reason}")),
        other => other,
    })?;
    match difference(main, &*tokenizer) {
        None => Ok(Draft { engine, limits, vocabulary: tokenizer.size() }),
        Some(difference) => Err(refused(format!(
            "has another vocabulary than the model: {difference}; set `draft` to a smaller model of the same family"
        ))),
    }
}

/// Only text is compared, since a family's sizes often name their spare control tokens differently.
fn difference(main: &dyn Tokenizer, draft: &dyn Tokenizer) -> Option<String> {
    if main.size().abs_diff(draft.size()) > MAX_PADDING {
        return Some(format!("{} tokens against {}", draft.size(), main.size()));
    }
    (0..main.size().min(draft.size()) as Token).find_map(|token| {
        let pieces = [draft.piece(token), main.piece(token)];
        let is_text = pieces.iter().all(|piece| piece.kind == PieceKind::Text && !piece.bytes.is_empty());
        (is_text && pieces[0].bytes != pieces[1].bytes).then(|| {
            let [theirs, ours] = pieces.map(|piece| String::from_utf8_lossy(&piece.bytes).into_owned());
            format!("token {token} is {theirs:?} against {ours:?}")
        })
    })
}
