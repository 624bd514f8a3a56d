//! One request's state: its tokens, and everything that decides the next one and its text.
//!
//! All of that state follows from the tokens alone, through [`Generation::accept`]. So replaying an earlier try's
//! tokens arrives at exactly the state that it had, wherever it was cut.

mod draft;
mod logits;
mod marker;
mod sampler;
mod text;
mod thinking;

use std::sync::Arc;

use drover_proto::worker::finished::Reason;
use drover_proto::worker::{Finished, Output, TokenLogprobs};
use tonic::Status;

pub use self::draft::{DraftToken, Drafter, Odds};
pub use self::logits::{Row, log_sum_exp};
pub use self::sampler::{Sampler, Scratch};
pub use self::text::Text;
pub use self::thinking::Thinking;
use crate::engine::{Candidates, Engine, EngineError, Mask, Token, is_image};
use crate::grammar::Grammar;
use crate::images::Images;
use crate::outbox::Outbox;
use crate::vocabulary::Vocabulary;

/// The most forced tokens that are taken at once, so that a long run does not hold up the other sequences.
const MAX_FORCED: usize = 31;

/// A token, with its log probabilities if the request wants them.
type Choice = (Token, Option<TokenLogprobs>);

pub struct Generation {
    /// The prompt, then what has been generated.
    tokens: Vec<Token>,
    pub images: Images,
    prompt_len: usize,
    cached_tokens: Option<usize>,
    rules: Rules,
    vocabulary: Arc<Vocabulary>,
    outbox: Outbox,
    end: Option<Result<Finished, Status>>,
}

/// What the request asked for.
pub struct Rules {
    pub request_id: String,
    pub sampler: Sampler,
    pub grammar: Option<Grammar>,
    pub thinking: Option<Thinking>,
    pub drafter: Option<Drafter>,
    pub text: Text,
    pub max_tokens: usize,
    pub logprobs: Option<usize>,
}

impl Generation {
    pub fn new(
        prompt: Vec<Token>,
        images: Images,
        rules: Rules,
        vocabulary: Arc<Vocabulary>,
        outbox: Outbox,
    ) -> Self {
        let prompt_len = prompt.len();
        let mut this = Self {
            tokens: prompt,
            images,
            prompt_len,
            cached_tokens: None,
            rules,
            vocabulary,
            outbox,
            end: None,
        };
        this.look_ahead();
        this
    }

    /// Takes up an earlier try's tokens, and sends whatever of their text it had not delivered.
    pub fn replay(&mut self, generated: &[Token]) {
        for &token in generated {
            if self.end.is_none() {
                self.accept(token);
            }
        }
        self.send(None, None);
    }

    /// Chooses and sends the next token, and any after it that leave no choice.
    pub fn advance(&mut self, mut row: Row<impl Engine>, scratch: &mut Scratch) -> Result<(), EngineError> {
        let choice = match row.candidates().and_then(|candidates| self.choose_among(candidates, scratch)) {
            Some(choice) => Ok(choice),
            None => self.choose(row.logits(self.vocabulary.size())?, scratch),
        };
        match choice {
            Ok((token, logprobs)) => {
                self.score_forced_text(token);
                self.accept(token);
                self.send(Some(token), logprobs);
            }
            Err(reason) => self.fail(reason),
        }
        for _ in 0..MAX_FORCED {
            match self.forced() {
                Ok(Some(token)) => {
                    self.accept(token);
                    self.send(Some(token), None);
                }
                Ok(None) => break,
                Err(reason) => self.fail(grammar_failure(reason)),
            }
        }
        Ok(())
    }

    pub fn has_grammar(&self) -> bool {
        self.rules.grammar.is_some()
    }

    /// Prepares the masks of a step that carries `draft`.
    pub fn build_masks(&mut self, draft: &[Token]) {
        if let Some(grammar) = &mut self.rules.grammar {
            grammar.build_masks(draft);
        }
    }

    pub fn built_mask(&self, drafted: usize) -> Option<Mask<'_>> {
        self.rules.grammar.as_ref()?.built_mask(drafted)
    }

    /// The token after the last draft token is drawn in the same step, and must fit too.
    pub fn room_for_draft(&self) -> usize {
        (self.prompt_len + self.rules.max_tokens).saturating_sub(self.tokens.len() + 1)
    }

    /// Draws from a proposer's row for the token `ahead` of the next. Gives the token and its probability there.
    ///
    /// The draw has the same random numbers as the real one will, so two similar rows agree even when sampled.
    pub fn propose(
        &self,
        mut row: Row<impl Engine>,
        vocabulary: usize,
        ahead: usize,
        scratch: &mut Scratch,
    ) -> Result<(Token, f32), EngineError> {
        let (sampler, position) = (&self.rules.sampler, self.tokens.len() + ahead);
        if let Some(candidates) = row.candidates()
            && let Some(token) = sampler.draw_among(candidates, None, position, scratch)
            && let Some(drawn) = candidates.list.iter().find(|it| it.token == token)
            && (token as usize) < self.vocabulary.size()
        {
            return Ok((token, (drawn.score - candidates.log_sum_exp).exp()));
        }
        let logits = row.logits(vocabulary.min(self.vocabulary.size()))?;
        // A broken row is only a rejected draft token.
        let token = sampler.draw(logits, None, position, scratch).unwrap_or(0);
        Ok((token, (logits[token as usize] - log_sum_exp(logits)).exp()))
    }

    /// Fills `drafted` with up to `most` tokens that may come next, each with a chance above `floor`.
    pub fn draft(&mut self, most: usize, floor: f32, drafted: &mut Vec<DraftToken>) {
        let most = most.min(self.room_for_draft());
        let Rules { drafter: Some(drafter), grammar, .. } = &mut self.rules else { return };
        let is_worthwhile = |next: &DraftToken| next.chance > floor && !is_image(next.token);
        drafted.extend(drafter.draft(&self.tokens).take(most).take_while(is_worthwhile));

        let Some(grammar) = grammar else { return };
        let Some(first) = grammar.forced_text(&self.vocabulary) else { return };
        let (mut ahead, copied, odds) = (grammar.clone(), drafted.len(), drafter.forced_text.chance());
        let forced = std::iter::successors(Some(DraftToken { token: first, chance: odds }), |last| {
            ahead.accept(last.token).ok()?;
            Some(DraftToken { token: ahead.forced_text(&self.vocabulary)?, chance: last.chance * odds })
        });
        drafted.extend(forced.take(most).take_while(|next| next.chance > floor));
        let worth = |drafted: &[DraftToken]| drafted.iter().map(|next| next.chance).sum::<f32>();
        if worth(&drafted[copied..]) > worth(&drafted[..copied]) {
            drafted.drain(..copied);
        } else {
            drafted.truncate(copied);
        }
    }

    /// Ends this generation alone. The worker carries on.
    pub fn fail(&mut self, reason: String) {
        tracing::warn!(request = %self.rules.request_id, "a generation failed: {reason}");
        self.end = Some(Err(Status::aborted(reason)));
        self.send(None, None);
    }

    pub fn log_end(&self) {
        tracing::debug!(
            prompt_tokens = self.prompt_len,
            cached_tokens = self.cached_tokens.unwrap_or(0),
            generated_tokens = self.tokens.len() - self.prompt_len,
            request = %self.rules.request_id,
            "a generation {}",
            if self.end.is_some() { "ended" } else { "was cancelled" },
        );
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    pub fn prompt_len(&self) -> usize {
        self.prompt_len
    }

    /// Records the prefix found on admission. One found after a preemption is this request's own work.
    pub fn note_cached(&mut self, tokens: usize) {
        self.cached_tokens.get_or_insert(tokens.min(self.prompt_len));
    }

    pub fn is_over(&self) -> bool {
        self.end.is_some() || self.outbox.is_abandoned()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.end, Some(Err(_)))
    }

    fn choose(&mut self, logits: &[f32], scratch: &mut Scratch) -> Result<Choice, String> {
        let Rules { sampler, grammar, thinking, .. } = &mut self.rules;
        let token = match thinking.as_ref().and_then(Thinking::forced) {
            Some(token) => token,
            None => {
                let mask = grammar.as_mut().map(Grammar::mask).transpose().map_err(grammar_failure)?;
                sampler.draw(logits, mask.map(|mask| mask.as_slice()), self.tokens.len(), scratch)?
            }
        };
        let logprobs =
            self.alternatives(token).map(|top| logits::logprobs(logits, token, top, &self.vocabulary));
        Ok((token, logprobs))
    }

    /// What [`Generation::choose`] would give, if the candidates decide it.
    fn choose_among(&mut self, candidates: Candidates, scratch: &mut Scratch) -> Option<Choice> {
        let Rules { sampler, grammar, thinking, .. } = &mut self.rules;
        let token = match thinking.as_ref().and_then(Thinking::forced) {
            Some(token) => token,
            None => {
                let mask = grammar.as_mut().map(Grammar::mask).transpose().ok()?;
                sampler.draw_among(
                    candidates,
                    mask.map(|mask| mask.as_slice()),
                    self.tokens.len(),
                    scratch,
                )?
            }
        };
        let logprobs = match self.alternatives(token) {
            // The likeliest tokens may be ones that the grammar kept off the list.
            Some(1..) if self.has_grammar() => return None,
            Some(top) => Some(logits::logprobs_among(candidates, token, top, &self.vocabulary)?),
            None => None,
        };
        Some((token, logprobs))
    }

    /// How many alternatives to report with `token`, if it gets log probabilities at all.
    fn alternatives(&self, token: Token) -> Option<usize> {
        self.rules.logprobs.filter(|_| !self.vocabulary.is_end(token))
    }

    /// Tells the drafter whether the model took forced text in its longest token.
    fn score_forced_text(&mut self, drawn: Token) {
        if let Rules { drafter: Some(drafter), grammar: Some(grammar), thinking, .. } = &mut self.rules
            && thinking.as_ref().and_then(Thinking::forced).is_none()
            && let Some(longest) = grammar.forced_text(&self.vocabulary)
        {
            drafter.forced_text.observe(drawn == longest);
        }
    }

    /// The token that any logits would give. Log probabilities need the logits all the same.
    fn forced(&mut self) -> Result<Option<Token>, String> {
        let Rules { sampler, grammar, thinking, logprobs, .. } = &mut self.rules;
        if self.end.is_some() || logprobs.is_some() {
            return Ok(None);
        }
        match (thinking.as_ref().and_then(Thinking::forced), grammar) {
            (None, Some(grammar)) => Ok(grammar.forced_token()?.filter(|&token| !sampler.bans(token))),
            (token, _) => Ok(token),
        }
    }

    fn accept(&mut self, token: Token) {
        self.tokens.push(token);
        if self.vocabulary.is_end(token) {
            return self.finish(Reason::End);
        }
        let Rules { sampler, grammar, thinking, drafter, text, .. } = &mut self.rules;
        if let Some(Err(reason)) = grammar.as_mut().map(|grammar| grammar.accept(token)) {
            self.end = Some(Err(Status::aborted(grammar_failure(reason))));
            return;
        }
        let piece = self.vocabulary.piece(token);
        sampler.accept(token);
        text.push(piece);
        if let Some(drafter) = drafter {
            drafter.observe(&self.tokens);
        }
        if let Some(thinking) = thinking {
            thinking.accept(piece);
        }
        self.look_ahead();
    }

    /// Settles what the tokens so far imply: the end, or a forced token.
    fn look_ahead(&mut self) {
        let Rules { grammar, thinking, text, max_tokens, .. } = &mut self.rules;
        if text.stop_string().is_some() {
            self.finish(Reason::StopString);
        } else if grammar.as_ref().is_some_and(Grammar::is_complete) {
            self.finish(Reason::End);
        } else if self.tokens.len() - self.prompt_len >= *max_tokens {
            self.finish(Reason::Length);
        } else if let Some(thinking) = thinking {
            thinking
                .enforce(text.is_mid_character(), |token| grammar.as_mut().is_none_or(|it| it.allows(token)));
        }
    }

    fn finish(&mut self, reason: Reason) {
        self.rules.text.flush();
        let stop_string = self.rules.text.stop_string().unwrap_or_default().to_owned();
        self.end = Some(Ok(Finished { reason: reason.into(), stop_string }));
    }

    fn send(&mut self, token: Option<Token>, logprobs: Option<TokenLogprobs>) {
        let add = |output: &mut Output| {
            output.tokens.extend(token);
            output.logprobs.extend(logprobs);
            output.cached_tokens = self.cached_tokens.unwrap_or(0) as u32;
            self.rules.text.release(&mut output.text);
            output.text_ends.extend(token.map(|_| output.text.len() as u32));
        };
        self.outbox.write(add, self.end.clone());
    }
}

fn grammar_failure(reason: String) -> String {
    format!("{}; simplify the schema: {reason}", drover_proto::GRAMMAR_FAILURE)
}
