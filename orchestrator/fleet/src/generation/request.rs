//! Turning a turn into a worker's request.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use drover_agent::Turn;
use drover_chat::{Arguments, Conversation, Detail, Error, ErrorKind, Message, Parser};
use drover_proto::worker::{self as wire, ByteRange, GenerateRequest, Prompt, Refused, refused};

use super::images;
use crate::worker::Worker;

/// For a model whose files recommend nothing.
const TEMPERATURE: f32 = 0.8;
/// With tools, a slip is a wrong act. A model that reasons keeps the usual one, since it loops at a low temperature.
const TOOL_TEMPERATURE: f32 = 0.2;
const TOP_K: u32 = 40;
const TOP_P: f32 = 0.95;

/// What outlives a worker: the request, with all that it has produced, and the state of its parser.
pub(super) struct Job {
    pub request: GenerateRequest,
    /// A raw prompt has none.
    pub parser: Option<Parser>,
    detail: Detail,
}

impl Job {
    pub async fn prepare(worker: &Arc<Worker>, turn: &Arc<Turn>, model: &str) -> Result<Self, Error> {
        Self::prepare_in(Detail::Full, worker, turn, model).await
    }

    /// Takes a grammar that asks less of the tools that are not strict. False if there is none.
    pub async fn loosen(&mut self, worker: &Arc<Worker>, turn: &Arc<Turn>, model: &str) -> bool {
        while let Some(detail) = self.detail.less() {
            self.detail = detail;
            let Ok(looser) = Self::prepare_in(detail, worker, turn, model).await else { break };
            if looser.request.grammar != self.request.grammar {
                tracing::warn!(model, ?detail, "the tools' schemas cannot be enforced in full");
                self.request.grammar = looser.request.grammar;
                return true;
            }
        }
        false
    }

    async fn prepare_in(
        detail: Detail,
        worker: &Arc<Worker>,
        turn: &Arc<Turn>,
        model: &str,
    ) -> Result<Self, Error> {
        let (worker, turn, model) = (Arc::clone(worker), Arc::clone(turn), model.to_owned());
        crate::blocking(move || Self::render(&worker, &turn, &model, detail)).await?
    }

    fn render(worker: &Worker, turn: &Turn, model: &str, detail: Detail) -> Result<Self, Error> {
        let acts =
            !turn.tools.is_empty() && worker.template.as_ref().is_ok_and(|template| !template.reasons());
        let temperature = if acts { TOOL_TEMPERATURE } else { TEMPERATURE };
        let mut request = GenerateRequest {
            sampling: Some(sampling(turn, worker.handshake.sampling.unwrap_or_default(), temperature)),
            max_tokens: turn.options.max_tokens,
            stop: turn.options.stop.clone().unwrap_or_default(),
            logprobs: turn.logprobs,
            ignore_eos: turn.ignore_eos,
            request_id: turn.request_id.clone(),
            ..GenerateRequest::default()
        };
        if let Some(text) = turn.raw_prompt.clone() {
            request.prompt = Some(Prompt { text, add_start: true, ..Prompt::default() });
            return Ok(Self { request, parser: None, detail });
        }

        if !turn.tools.is_empty() {
            worker.saw_tools(model);
        }
        let messages = images::for_model(&turn.messages, worker.handshake.vision, model)?;
        let prepared = worker.template.as_ref().map_err(Clone::clone)?.prepare(&Conversation {
            messages: &messages,
            tools: &turn.tools,
            tool_choice: &turn.tool_choice,
            response_format: turn.response_format.as_ref(),
            options: &turn.options,
            detail,
            must_answer: turn.must_answer,
        })?;
        let literals = prepared
            .literals
            .iter()
            .map(|range| ByteRange { start: range.start as u32, end: range.end as u32 });
        let images = images::on_wire(&prepared.images, prepared.text.len())?;
        request.prompt =
            Some(Prompt { literals: literals.collect(), images, text: prepared.text, add_start: false });
        request.stop.extend(prepared.stop);
        request.grammar = prepared.grammar.unwrap_or_default();
        request.thinking_budget = prepared.thinking_budget.map(|limit| wire::ThinkingBudget {
            open: limit.open,
            close: limit.close,
            tokens: limit.tokens,
            force: limit.force,
        });
        Ok(Self { request, parser: Some(prepared.parser), detail })
    }
}

fn sampling(turn: &Turn, model: wire::SamplingDefaults, temperature: f32) -> wire::Sampling {
    let options = &turn.options;
    wire::Sampling {
        temperature: options.temperature.or(model.temperature).unwrap_or(temperature),
        top_k: options.top_k.or(model.top_k).unwrap_or(TOP_K),
        top_p: options.top_p.or(model.top_p).unwrap_or(TOP_P),
        min_p: options.min_p.or(model.min_p).unwrap_or(0.0),
        presence_penalty: options.presence_penalty.unwrap_or(0.0),
        frequency_penalty: options.frequency_penalty.unwrap_or(0.0),
        repetition_penalty: options.repetition_penalty.or(model.repetition_penalty).unwrap_or(1.0),
        // Chosen here, so that a restart makes the same draws.
        seed: options.seed.unwrap_or_else(|| fastrand::u64(..)),
        logit_bias: turn.logit_bias.iter().copied().collect(),
    }
}

pub(super) fn refusal(refused: Refused, turn: &Turn) -> Error {
    match refused.kind() {
        refused::Kind::ContextOverflow => Error::context_overflow(refused.prompt_tokens, refused.limit),
        refused::Kind::Grammar => {
            let field = if turn.response_format.is_some() { "response_format" } else { "tools" };
            Error::invalid(field, format!("the schema in `{field}` cannot be enforced: {}", refused.message))
                .hint("correct the schema, or leave out the keyword that is named")
        }
        refused::Kind::Invalid => Error::new(ErrorKind::InvalidRequest, refused.message),
    }
}

/// A hash of each prefix of the conversation. An earlier turn's last hash is among a later turn's.
pub(super) fn prefixes<'t>(turn: &'t Turn) -> Vec<u64> {
    let mut hasher = DefaultHasher::new();
    // An image counts by its size, which tells images apart well enough to choose a replica.
    let of = |message: &'t Message| {
        (&message.content, message.images.iter().map(|(_, it)| it.bytes().len()).sum())
    };
    let texts = turn.raw_prompt.iter().map(|text| (text, 0)).chain(turn.messages.iter().map(of));
    let extend = |part: (&String, usize)| {
        part.hash(&mut hasher);
        hasher.finish()
    };
    texts.map(extend).collect()
}

/// About the size of the prompt.
pub(super) fn text_bytes(turn: &Turn) -> usize {
    let json = |object: &Arguments| serde_json::to_string(object).map_or(0, |text| text.len());
    let message = |it: &Message| {
        it.content.len()
            + it.reasoning.len()
            + it.tool_calls.iter().map(|call| json(&call.arguments)).sum::<usize>()
    };
    let tools =
        turn.tools.iter().map(|tool| tool.description.len() + tool.parameters.as_object().map_or(0, json));
    turn.messages.iter().map(message).chain(tools).chain(turn.raw_prompt.iter().map(String::len)).sum()
}
