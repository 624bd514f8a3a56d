//! Embedding models and rerankers of the BERT family. A step's inputs pass through each linear layer together, without padding.

mod head;
mod layer;
mod pooling;
mod stack;

use std::path::Path;
use std::sync::Arc;

use drover_runtime::{
    AboutEmbedder, EMBEDDING_BATCH_TOKENS, Embedder, EmbedderInput, EngineError, InputTokenizer, LoadRequest,
    LoadedEmbedder, PairFrame, Token, embedding_context,
};
use drover_shared::folder::{Embedding, Model, Pooling, TOKENIZER};
use drover_shared::{Format, Problem};
use rayon::ThreadPool;

use self::head::Head;
use self::stack::Stack;
use crate::Target;
use crate::error::{Error, Result, invalid};
use crate::load::thread_pool;

const ARCHITECTURES: [&str; 5] = ["bert", "roberta", "xlm-roberta", "camembert", "mpnet"];

struct Encoder {
    stack: Stack,
    pooling: Vec<Pooling>,
    head: Option<Head>,
    threads: ThreadPool,
}

pub fn runs(architecture: &str) -> bool {
    ARCHITECTURES.contains(&architecture)
}

pub fn load(request: &LoadRequest, target: &Target) -> std::result::Result<LoadedEmbedder, EngineError> {
    let folder = Path::new(&request.path);
    let (model, mut embedding) = open(folder)?;
    let mut warnings = Vec::new();
    let head = embedding.classifier.map(|classifier| Head::load(&model, classifier)).transpose()?;
    if embedding.pooling.is_empty() && head.is_none() {
        warnings.push("the folder has no modules.json, so the tokens are averaged and not normalized".into());
        embedding.pooling.push(Pooling::Mean);
    }
    let context = embedding_context(request.context, embedding.max_tokens, embedding.positions)?;
    let threads = thread_pool(request.threads.max(1) as usize)?;
    let (tokenizer, stack) = threads.join(
        || PlainText::open(&folder.join(TOKENIZER), embedding.lowercase),
        || Stack::load(&model, embedding.first_position, target),
    );
    let (stack, tokenizer) = (stack?, tokenizer?);
    let about = AboutEmbedder {
        context,
        batch_inputs: EMBEDDING_BATCH_TOKENS,
        vocabulary: model.config.vocabulary as usize,
        dimensions: if head.is_some() { 1 } else { model.config.width as usize * embedding.pooling.len() },
        normalize: embedding.normalize,
        pairs: head.as_ref().map(|_| tokenizer.pair_frame()).transpose()?,
        warnings,
    };
    let embedder = Box::new(Encoder { stack, pooling: embedding.pooling, head, threads });
    Ok(LoadedEmbedder { embedder, tokenizer: Arc::new(tokenizer), about })
}

/// Refuses what would not be computed correctly, before any weight is read.
fn open(folder: &Path) -> Result<(Model, Embedding)> {
    let model = Model::open(folder)?;
    let architecture = model.config.architecture.as_str();
    let embedding =
        Embedding::read(folder, &model.config)?.filter(|_| runs(architecture)).ok_or_else(|| {
            unsupported(&format!("the architecture `{architecture}`, only with {}", ARCHITECTURES.join(", ")))
        })?;
    if let Some(what) = &embedding.unsupported {
        return Err(unsupported(what));
    }
    if model.config.format != Format::Safetensors {
        return Err(unsupported("MLX's quantization"));
    }
    if embedding.pooling.is_empty()
        && embedding.classifier.is_none()
        && model.weights.tensors.keys().any(|name| name.starts_with("classifier."))
    {
        return Err(invalid(
            "this is a classifier, which gives labels; use an embedding model or a reranker",
        ));
    }
    Ok((model, embedding))
}

fn unsupported(what: &str) -> Error {
    invalid(format!("the safetensors worker cannot embed with {what}; use another model, or a GGUF build"))
}

impl Embedder for Encoder {
    fn embed(
        &mut self,
        inputs: &[&EmbedderInput],
        still_wanted: &(dyn Fn() -> bool + Sync),
    ) -> std::result::Result<Option<Vec<Vec<f32>>>, EngineError> {
        let states =
            self.threads.install(|| self.stack.forward(inputs, still_wanted)).map_err(Error::from)?;
        let Some(mut rows) = states.map(Vec::into_iter) else { return Ok(None) };
        let vector = |input: &&EmbedderInput| {
            let rows: Vec<Vec<f32>> = rows.by_ref().take(input.tokens.len()).collect();
            match &self.head {
                Some(head) => Ok(head.score(&pooling::pool(Pooling::First, &rows)).map_err(Error::from)?),
                None => Ok(self.pooling.iter().flat_map(|&kind| pooling::pool(kind, &rows)).collect()),
            }
        };
        inputs.iter().map(vector).collect::<std::result::Result<_, _>>().map(Some)
    }
}

struct PlainText {
    tokenizer: tokenizers::Tokenizer,
    lowercase: bool,
}

impl PlainText {
    fn open(path: &Path, lowercase: bool) -> Result<Self> {
        let damaged = |error: tokenizers::Error| Problem::BadConfig(error.to_string()).at(path);
        let mut tokenizer = tokenizers::Tokenizer::from_file(path).map_err(damaged)?;
        // The file's own settings would cut and pad in silence.
        tokenizer.with_padding(None).with_truncation(None).map_err(damaged)?;
        tokenizer.set_encode_special_tokens(true);
        Ok(Self { tokenizer, lowercase })
    }

    /// Tokenizers do not list their frame, but show it around any two texts.
    fn pair_frame(&self) -> Result<PairFrame> {
        let unfit = || invalid("the model's tokenizer does not join two texts; download it again");
        let pair = self.tokenizer.encode_fast(("a", "a"), true).map_err(|_| unfit())?;
        let tokens: Vec<_> = pair.get_ids().iter().zip(pair.get_special_tokens_mask()).collect();
        let runs = tokens.split(|(_, is_added)| **is_added == 0).filter(|run| !run.is_empty());
        let runs: Vec<Vec<Token>> = runs.map(|run| run.iter().map(|(id, _)| **id).collect()).collect();
        let [opening, middle, closing] = runs.try_into().map_err(|_| unfit())?;
        Ok(PairFrame { opening, middle, closing, ..PairFrame::default() })
    }
}

impl InputTokenizer for PlainText {
    fn encode(&self, text: &str, framed: bool) -> std::result::Result<Vec<Token>, EngineError> {
        let lowered = self.lowercase.then(|| text.to_lowercase());
        match self.tokenizer.encode_fast(lowered.as_deref().unwrap_or(text), framed) {
            Ok(encoding) => Ok(encoding.get_ids().to_vec()),
            Err(error) => Err(EngineError::Invalid(error.to_string())),
        }
    }
}
