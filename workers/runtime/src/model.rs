//! The loaded model as other threads see it. It checks and prepares requests, so that the engine's thread need not.

use std::sync::{Arc, mpsc};

use drover_proto::worker::refused::Kind;
use drover_proto::worker::{Accepted, GenerateRequest, Handshake, Prompt, Refused, Reserved};

use crate::engine::{About, EngineError, Limits, Token, Tokenizer, Vision, is_image};
use crate::generation::{Drafter, Generation, Rules, Sampler, Text, Thinking};
use crate::grammar::Compiler;
use crate::images::{Images, Reader};
use crate::outbox::{Outputs, outbox};
use crate::prompt::Encoder;
use crate::vocabulary::Vocabulary;

const MAX_STOP_STRINGS: usize = 1024;
const MAX_TOP_LOGPROBS: u32 = 64;

/// Far below any logit, but finite, so that a grammar that must end with such a token still can.
const IGNORED_END_BIAS: f32 = -1e9;

/// A prompt of up to this size gets an exact count, however far past the context it is.
const ALWAYS_COUNTED_BYTES: usize = 2 << 20;

pub struct Model {
    about: About,
    limits: Limits,
    parallel: usize,
    vocabulary: Arc<Vocabulary>,
    suppressed: Vec<Token>,
    encoder: Encoder,
    images: Option<Reader>,
    grammars: Compiler,
    scheduler: mpsc::Sender<Generation>,
}

impl Model {
    pub fn new(
        tokenizer: Arc<dyn Tokenizer>,
        vision: Option<Arc<dyn Vision>>,
        about: About,
        limits: Limits,
        parallel: usize,
        scheduler: mpsc::Sender<Generation>,
    ) -> Self {
        let vocabulary = Arc::new(Vocabulary::new(&*tokenizer));
        let suppressed = tokenizer.suppressed_tokens();
        let encoder = Encoder::new(tokenizer, vocabulary.clone());
        Self {
            about,
            limits,
            parallel,
            suppressed,
            encoder,
            images: vision.map(|vision| Reader::new(vision, limits.batch_tokens)),
            grammars: Compiler::new(vocabulary.clone()),
            vocabulary,
            scheduler,
        }
    }

    pub fn handshake(&self) -> Handshake {
        let About { nudge_by_default, chat_templates, special_tokens, sampling, warnings } =
            self.about.clone();
        let reserved = self
            .vocabulary
            .pieces()
            .filter(|&(id, piece)| self.vocabulary.is_reserved(id) && !piece.is_empty())
            .filter_map(|(id, piece)| Some(Reserved { text: str::from_utf8(piece).ok()?.to_owned(), id }));
        Handshake {
            nudge_by_default,
            context: self.limits.context as u32,
            cache_tokens: self.limits.most_cache_tokens as u32,
            fingerprint: String::new(),
            parallel: self.parallel as u32,
            vocabulary_size: self.vocabulary.size() as u32,
            chat_templates,
            special_tokens,
            embedding_dimensions: 0,
            reserved: reserved.collect(),
            sampling: Some(sampling),
            warnings,
            vision: self.images.is_some(),
        }
    }

    pub fn tokenize(&self, mut prompt: Prompt) -> Result<(Vec<Token>, Images), EngineError> {
        let files = std::mem::take(&mut prompt.images);
        let offsets: Vec<usize> = files.iter().map(|image| image.offset as usize).collect();
        let (mut images, inserts) = match &self.images {
            Some(reader) => reader.read(files, self.limits.context)?,
            None if files.is_empty() => Default::default(),
            None => return Err(EngineError::Invalid("this model cannot see images".into())),
        };
        let tokens = self.encoder.encode(&prompt, offsets.into_iter().zip(inserts).collect())?;
        images.locate(&tokens);
        Ok((tokens, images))
    }

    /// Queues a generation, after replaying what an earlier try produced.
    pub fn generate(&self, request: GenerateRequest) -> Result<(Accepted, Outputs), Refused> {
        self.check(&request).map_err(invalid)?;
        let prompt = request.prompt.unwrap_or_default();
        if let Some(estimate) = self.estimate_far_too_long(&prompt.text).map_err(invalid)? {
            return Err(self.overflow("about ", estimate));
        }
        let (prompt, images) = self.tokenize(prompt).map_err(invalid)?;
        let room = self.room_after(prompt.len())?;
        let accepted = Accepted { prompt_tokens: prompt.len() as u32 };

        let grammar = (!request.grammar.is_empty()).then(|| self.grammars.compile(request.grammar));
        let thinking =
            request.thinking_budget.map(|limit| Ok(Thinking::new(&limit, self.encoder.text(&limit.force)?)));
        let mut sampling = request.sampling.unwrap_or_default();
        sampling.logit_bias.extend(self.suppressed.iter().map(|&token| (token, f32::NEG_INFINITY)));
        if request.ignore_eos {
            sampling.logit_bias.extend(self.vocabulary.ends().iter().map(|&token| (token, IGNORED_END_BIAS)));
        }
        let max_tokens = request.max_tokens.map_or(room, |most| room.min(most as usize));
        let words: Vec<Token> = prompt.iter().copied().filter(|&token| !is_image(token)).collect();
        let rules = Rules {
            request_id: request.request_id,
            sampler: Sampler::new(sampling, &words, self.vocabulary.size()).map_err(invalid)?,
            grammar: grammar.transpose().map_err(|reason| refused(Kind::Grammar, reason))?,
            thinking: thinking.transpose().map_err(invalid::<EngineError>)?,
            drafter: (self.limits.draft_tokens > 0).then(|| Drafter::new(&prompt, max_tokens)),
            text: Text::new(request.stop, request.delivered_bytes as usize),
            max_tokens,
            logprobs: request.logprobs.map(|top| top as usize),
        };
        let (outbox, outputs) = outbox();
        let mut generation = Generation::new(prompt, images, rules, self.vocabulary.clone(), outbox);
        generation.replay(&request.generated);
        if !generation.is_over() {
            // This fails only when the engine has, and then the process is exiting.
            let _ = self.scheduler.send(generation);
        }
        Ok((accepted, outputs))
    }

    fn check(&self, request: &GenerateRequest) -> Result<(), String> {
        if request.stop.len() > MAX_STOP_STRINGS {
            return Err(format!(
                "{} stop strings are too many; send at most {MAX_STOP_STRINGS}",
                request.stop.len()
            ));
        }
        if let Some(top) = request.logprobs.filter(|&top| top > MAX_TOP_LOGPROBS) {
            return Err(format!(
                "{top} top log probabilities are too many; ask for at most {MAX_TOP_LOGPROBS}"
            ));
        }
        if let Some(token) = request.generated.iter().find(|&&token| token as usize >= self.vocabulary.size())
        {
            return Err(format!("cannot continue from token {token}, which this model does not have"));
        }
        if request
            .thinking_budget
            .as_ref()
            .is_some_and(|thinking| thinking.close.is_empty() || !thinking.force.contains(&thinking.close))
        {
            return Err("a thinking budget needs a closing marker, and a forced text that contains it".into());
        }
        Ok(())
    }

    /// Extrapolates the length of a huge prompt as soon as its start proves it too long. Counting it all takes seconds.
    fn estimate_far_too_long(&self, text: &str) -> Result<Option<usize>, EngineError> {
        let (mut bytes, mut tokens) = (0, 0);
        while text.len() - bytes > ALWAYS_COUNTED_BYTES {
            let end = text.floor_char_boundary(bytes + ALWAYS_COUNTED_BYTES / 16);
            tokens += self.encoder.text(&text[bytes..end])?.len();
            bytes = end;
            // Cutting the text adds a few tokens, so leave a wide margin.
            if tokens / 2 > self.limits.context {
                return Ok(Some(tokens * text.len() / bytes));
            }
        }
        Ok(None)
    }

    /// How many tokens can follow a prompt.
    fn room_after(&self, prompt_tokens: usize) -> Result<usize, Refused> {
        if prompt_tokens == 0 {
            return Err(invalid("the prompt is empty, and this model has no start token; send some text"));
        }
        let room = self.limits.context.checked_sub(prompt_tokens).filter(|&room| room > 0);
        room.ok_or_else(|| self.overflow("", prompt_tokens))
    }

    fn overflow(&self, about: &str, prompt_tokens: usize) -> Refused {
        let (context, limit) = (self.limits.context, self.limits.context.saturating_sub(1));
        Refused {
            kind: Kind::ContextOverflow.into(),
            message: format!(
                "the prompt has {about}{prompt_tokens} tokens, but a context of {context} takes at most {limit}; \
                 shorten it, or raise the model's `context`"
            ),
            prompt_tokens: prompt_tokens as u32,
            limit: limit as u32,
        }
    }
}

fn invalid<T: ToString>(reason: T) -> Refused {
    refused(Kind::Invalid, reason.to_string())
}

fn refused(kind: Kind, message: String) -> Refused {
    Refused { kind: kind.into(), message, ..Refused::default() }
}
