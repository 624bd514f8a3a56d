//! Speculative decoding. Guesses join a step while they should pay for themselves, and those that prove right stay.
//!
//! A guess is right if the usual draw gives the same token, so the output is what it would have been without it.
//! Guesses come from a request's own n-grams and grammar, which cost nothing, and from the [`Proposer`].

mod cost;
mod draft_model;
mod proposer;

pub use self::cost::Cost;
use self::proposer::Proposal;
pub use self::proposer::Proposer;
use super::cache::common_prefix;
use super::{Running, Scheduler};
use crate::engine::{Cuts, Engine, EngineError, MAX_DRAFT_TOKENS_PER_STEP, SeqId, Token};
use crate::generation::Guess;
use crate::status::Gauges;

/// A sequence that is computing more tokens than this is in its prompt, or catching up after wrong guesses.
pub const MAX_BACKLOG: usize = 8;

/// One request's part in it, for the current step.
#[derive(Default)]
pub struct Speculation {
    /// The first of `guesses`, which are in the batch.
    pub draft: Vec<Token>,
    guesses: Vec<Guess>,
    /// What the proposer said, used or not.
    proposals: Vec<Proposal>,
    /// The sequence before the step, where the engine cannot cut.
    backup: Option<SeqId>,
}

impl Running {
    fn is_past_its_prompt(&self) -> bool {
        self.draws()
            && self.share <= MAX_BACKLOG
            && self.generation.tokens().len() > self.generation.prompt_len()
    }
}

impl<E: Engine> Scheduler<E> {
    /// Gives the sequences that will draw a token in this step up to `room` guesses in all.
    pub(super) fn draft(&mut self, room: usize) -> Result<(), EngineError> {
        let drawing = self.running.iter().filter(|job| job.draws()).count();
        // A draft of one token may take a whole page.
        let spare = self.spare().saturating_sub(drawing * (self.limits.page_tokens() - 1));
        let room = room.min(spare).min(MAX_DRAFT_TOKENS_PER_STEP);
        let most = room.min(self.limits.draft_tokens);
        let needs_backup = self.limits.cuts == Cuts::Never;
        for job in &mut self.running {
            job.speculation = Speculation::default();
            if most > 0 && job.draws() && (!needs_backup || job.is_past_its_prompt()) {
                let floor = self.cost.break_even(drawing as f32, drawing);
                job.generation.guess(most, floor, &mut job.speculation.guesses);
            }
        }
        if let Some(proposer) = self.proposer.as_mut().filter(|_| most > 0) {
            proposer.propose(&mut self.running, &mut self.cache, &self.cost, most, &mut self.scratch)?;
        }
        self.choose_guesses(drawing, room);
        for job in self.running.iter_mut().filter(|job| needs_backup && !job.speculation.draft.is_empty()) {
            job.speculation.backup = self.cache.back_up(job.seq)?;
            if job.speculation.backup.is_none() {
                job.speculation.draft.clear();
            }
        }
        Ok(())
    }

    /// Takes the likeliest guess of any sequence, for as long as that speeds the step up.
    fn choose_guesses(&mut self, drawing: usize, room: usize) {
        let mut expected = drawing as f32;
        for tokens in drawing..drawing + room {
            let all = self.running.iter_mut().map(|job| &mut job.speculation);
            let offers = all.filter_map(|it| Some((*it.guesses.get(it.draft.len())?, it)));
            let best = offers.max_by(|(a, _), (b, _)| a.chance.total_cmp(&b.chance));
            let Some((guess, speculation)) =
                best.filter(|(it, _)| it.chance > self.cost.break_even(expected, tokens))
            else {
                break;
            };
            speculation.draft.push(guess.token);
            expected += guess.chance;
        }
    }

    /// Takes in the step's results.
    pub(super) fn verify(&mut self, gauges: &Gauges) -> Result<(), EngineError> {
        let mut first_row = 0;
        for index in 0..self.running.len() {
            let job = &mut self.running[index];
            let (draws, guessed) = (job.draws(), job.speculation.draft.len());
            job.computed += job.share;
            if draws {
                let accepted = self.draw(index, first_row)?;
                gauges.count_guesses(guessed, accepted);
                self.drop_wrong_guesses(index, accepted)?;
                first_row += 1 + guessed;
            }
        }
        self.drop_backups();
        Ok(())
    }

    /// Draws tokens for as long as they bear out the draft. Says how many of its guesses were right.
    fn draw(&mut self, index: usize, first_row: usize) -> Result<usize, EngineError> {
        let Running { generation, computed, speculation, .. } = &mut self.running[index];
        // Row n follows the first n guesses, so it is of use only if the generation has taken exactly those. A draw
        // may add several tokens, when a grammar forces the next ones.
        while let taken = &generation.tokens()[*computed..]
            && speculation.draft.starts_with(taken)
            && !generation.is_over()
        {
            generation.advance(self.cache.row(first_row + taken.len()), &mut self.scratch)?;
        }
        let drawn = &generation.tokens()[*computed..];
        self.proposer.iter_mut().for_each(|proposer| proposer.score(&speculation.proposals, drawn));
        Ok(common_prefix(drawn, &speculation.draft))
    }

    fn drop_wrong_guesses(&mut self, index: usize, accepted: usize) -> Result<(), EngineError> {
        let job = &mut self.running[index];
        let right = job.computed + accepted;
        job.computed = match job.speculation.backup.filter(|_| accepted < job.speculation.draft.len()) {
            Some(backup) => self.cache.revert(job.seq, backup, right)?,
            None => self.cache.rewind(job.seq, right)?,
        };
        Ok(())
    }

    pub(super) fn drop_backups(&mut self) {
        for backup in self.running.iter_mut().filter_map(|job| job.speculation.backup.take()) {
            self.cache.discard(backup);
        }
    }
}
