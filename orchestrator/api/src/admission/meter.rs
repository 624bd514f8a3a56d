//! Charges a request for what it takes while a model works on it: a place of its key's, tokens, and its reply's memory.

use std::sync::atomic::Ordering;

use drover_chat::{Error, Event, Logprob};

use super::{COPIES, Permit};

/// Until the true count comes. It stands if the client leaves first.
const BYTES_PER_TOKEN: usize = 4;
/// One log probability: as the worker sent it, and as a JSON value with a further value for each of its bytes.
/// That takes about 800, and as much again may stay with the allocator of another thread.
const PLAIN_LOGPROB_BYTES: usize = 100;
const JSON_LOGPROB_BYTES: usize = 1600;
const JSON_VALUE_BYTES: usize = size_of::<serde_json::Value>();

/// Dropping it frees the key's place.
pub(crate) struct Meter {
    permit: Permit,
    tokens: usize,
    prompt_tokens: usize,
    output_bytes: usize,
}

impl Meter {
    pub fn start(permit: &Permit) -> Result<Self, Error> {
        permit.was_parsed().store(true, Ordering::Relaxed);
        permit.ledger().begin_inference(permit.caller(), permit.policy())?;
        Ok(Self { permit: permit.clone(), tokens: 0, prompt_tokens: 0, output_bytes: 0 })
    }

    /// A run that is resumed counts against the limits, but is never refused.
    pub fn resume(permit: Permit, bytes: usize) -> Self {
        permit.charge_regardless(bytes);
        permit.ledger().resume_inference(permit.caller());
        Self { permit, tokens: 0, prompt_tokens: 0, output_bytes: 0 }
    }

    /// `logprob_copies` is how often the front end holds the reply's log probabilities as JSON.
    ///
    /// Only those can fail a reply. The context bounds its text, and an answer is worth more than a new request.
    pub fn see(&mut self, event: &Event, logprob_copies: usize) -> Result<(), Error> {
        match event {
            Event::Started { prompt_tokens, .. } => self.prompt_tokens = *prompt_tokens as usize,
            Event::Text(text) | Event::Reasoning(text) | Event::ToolArguments { text, .. } => {
                self.output_bytes += text.len();
                self.permit.charge_regardless(text.len() * COPIES);
            }
            Event::ToolOutput { text, .. } | Event::ToolEnd { result: text, .. } => {
                self.permit.charge_regardless(text.len() * COPIES);
            }
            Event::Logprobs(tokens) => {
                let json = |it: &Logprob| JSON_LOGPROB_BYTES + it.bytes.len() * JSON_VALUE_BYTES;
                let all = tokens.iter().flat_map(|token| token.top.iter().chain([&token.chosen]));
                self.permit.charge(all.map(|it| PLAIN_LOGPROB_BYTES + logprob_copies * json(it)).sum())?;
            }
            Event::Finish(finish) => {
                let usage = finish.usage;
                let computed = usage.prompt_tokens.saturating_sub(usage.cached_tokens);
                self.set_tokens(computed as usize + usage.completion_tokens as usize);
                return Ok(());
            }
            _ => {}
        }
        self.set_tokens(self.prompt_tokens + self.output_bytes / BYTES_PER_TOKEN);
        Ok(())
    }

    pub fn set_tokens(&mut self, tokens: usize) {
        let more = tokens as i64 - std::mem::replace(&mut self.tokens, tokens) as i64;
        self.permit.ledger().add_tokens(self.permit.caller(), more, self.permit.policy());
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.permit.ledger().end_inference(self.permit.caller());
    }
}
