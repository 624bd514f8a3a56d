//! Embedding models and rerankers. llama.cpp pools as the file says.
#![allow(unsafe_code)]

use std::mem::transmute;
use std::num::NonZeroU32;
use std::sync::Arc;

use drover_runtime::{
    AboutEmbedder, EMBEDDING_BATCH_TOKENS, Embedder, EmbedderInput, EngineError, InputTokenizer, LoadRequest,
    LoadedEmbedder, Token, embedding_context,
};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::{LlamaContextParams, LlamaPoolingType};
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::vocab::LlamaVocab;
use llama_cpp_sys_2 as sys;

use crate::model::Model;
use crate::{load, log, reranker, token_types};

const BATCH_INPUTS: usize = 64;

struct GgufEmbedder {
    context: LlamaContext<'static>,
    batch: LlamaBatch<'static>,
    batch_tokens: usize,
}

/// How inputs of up to some length are read.
pub struct Layout {
    /// `None` if the file does not say.
    pooling: Option<LlamaPoolingType>,
    longest_step: usize,
    batch_tokens: usize,
    batch_inputs: usize,
}

impl Layout {
    pub fn of(model: &Model, request: &LoadRequest, context: usize) -> Self {
        let pooling = if request.reranks { Some(LlamaPoolingType::Rank) } else { pooling(model) };
        let longest_step = context.max(EMBEDDING_BATCH_TOKENS);
        // Where the last token sums up those before it, a long input can be read in parts, with far less memory.
        let is_causal = model.setting("attention.causal").is_none_or(|causal| causal == "true");
        let in_parts = is_causal && pooling == Some(LlamaPoolingType::Last);
        Self {
            pooling,
            longest_step,
            batch_tokens: if in_parts { EMBEDDING_BATCH_TOKENS } else { longest_step },
            // llama.cpp would cut recurrent sequences of unequal length into pieces, and pool only the last.
            batch_inputs: if model.is_recurrent { 1 } else { BATCH_INPUTS },
        }
    }

    pub fn parameters(&self, request: &LoadRequest) -> sys::llama_context_params {
        let parameters = LlamaContextParams::default()
            .with_embeddings(true)
            .with_pooling_type(self.pooling.unwrap_or(LlamaPoolingType::Mean))
            .with_n_ctx(NonZeroU32::new(self.longest_step as u32))
            .with_n_batch(self.batch_tokens as u32)
            .with_n_ubatch(self.batch_tokens as u32)
            .with_n_seq_max(self.batch_inputs as u32)
            .with_n_threads(request.threads.max(1) as i32)
            .with_n_threads_batch(request.threads.max(1) as i32)
            .with_flash_attention_policy(load::flash_attention(request))
            .with_kv_unified(true)
            .with_no_perf(true);
        sys::llama_context_params {
            cb_eval: request.reranks.then_some(token_types::callback as _),
            // SAFETY: the wrapper has one field, of the same size as itself.
            ..unsafe { transmute::<LlamaContextParams, sys::llama_context_params>(parameters) }
        }
    }
}

pub fn load(request: &LoadRequest) -> Result<LoadedEmbedder, EngineError> {
    let backend = load::start()?;
    let request = &LoadRequest { adapter: None, ..request.clone() };
    let opened = Model::open(request, load::model_parameters(request)?)?;
    let model = &opened.llama;
    let context = embedding_context(request.context, model.n_ctx_train(), model.n_ctx_train())?;
    let layout @ Layout { pooling, batch_tokens, batch_inputs, .. } = Layout::of(opened, request, context);
    let unpooled =
        pooling.is_none().then(|| "the file states no pooling, so the tokens are averaged".to_owned());
    let mut warnings = Vec::from_iter(unpooled);
    let pairs =
        request.reranks.then(|| reranker::frame(opened, request.path.as_ref(), &mut warnings)).transpose()?;
    log::forget();
    // SAFETY: as in `Layout::parameters`.
    let parameters =
        unsafe { transmute::<sys::llama_context_params, LlamaContextParams>(layout.parameters(request)) };
    let llama = model.new_context(backend, parameters).map_err(|_| {
        log::explain(&format!("llama.cpp cannot make room for {context} tokens"), EngineError::Invalid)
    })?;
    let batch = LlamaBatch::new(batch_tokens, 1);
    Ok(LoadedEmbedder {
        embedder: Box::new(GgufEmbedder { context: llama, batch, batch_tokens }),
        tokenizer: Arc::new(PlainText(model.vocab())),
        about: AboutEmbedder {
            context,
            batch_inputs,
            vocabulary: model.vocab().n_tokens() as usize,
            dimensions: if request.reranks { 1 } else { model.n_embd_out() as usize },
            // GGUF does not record this. llama.cpp's own server normalizes, and so does OpenAI.
            normalize: !request.reranks,
            pairs,
            warnings,
        },
    })
}

fn pooling(model: &Model) -> Option<LlamaPoolingType> {
    let stated = LlamaPoolingType::from(model.setting("pooling_type")?.parse::<i32>().ok()?);
    Some(stated).filter(|it| !matches!(it, LlamaPoolingType::None | LlamaPoolingType::Unspecified))
}

impl Embedder for GgufEmbedder {
    fn embed(
        &mut self,
        inputs: &[&EmbedderInput],
        still_wanted: &(dyn Fn() -> bool + Sync),
    ) -> Result<Option<Vec<Vec<f32>>>, EngineError> {
        self.context.clear_kv_cache();
        token_types::set(inputs);
        self.batch.clear();
        for (seq, input) in (0..).zip(inputs) {
            for (position, &token) in (0..).zip(&input.tokens) {
                // Only an input that runs alone, and may be read in parts, outgrows the batch.
                if self.batch.n_tokens() as usize == self.batch_tokens {
                    self.compute()?;
                    if !still_wanted() {
                        return Ok(None);
                    }
                }
                self.batch.add(LlamaToken(token as i32), position, &[seq], true).map_err(failed)?;
            }
        }
        self.compute()?;
        let vector = |seq| self.context.embeddings_seq_ith(seq as i32).map(<[f32]>::to_vec).map_err(failed);
        (0..inputs.len()).map(vector).collect::<Result<_, _>>().map(Some)
    }
}

impl GgufEmbedder {
    fn compute(&mut self) -> Result<(), EngineError> {
        log::forget();
        let decoded = self.context.decode(&mut self.batch);
        decoded.map_err(|error| log::explain(&error.to_string(), EngineError::Failed))?;
        self.context.synchronize();
        self.batch.clear();
        Ok(())
    }
}

struct PlainText(LlamaVocab<'static>);

impl InputTokenizer for PlainText {
    fn encode(&self, text: &str, framed: bool) -> Result<Vec<Token>, EngineError> {
        // With too little room llama.cpp tokenizes the text twice.
        let mut tokens = Vec::with_capacity(text.len() + 8);
        self.0.tokenize_into(text.as_bytes(), &mut tokens, framed, false);
        Ok(tokens.iter().map(|token| token.0 as Token).collect())
    }
}

fn failed(error: impl ToString) -> EngineError {
    EngineError::Failed(error.to_string())
}
