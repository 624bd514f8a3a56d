//! Speculative decoding. Draft tokens join a step while they should pay for themselves, and those that are accepted stay.
//!
//! A draft token is accepted if the usual draw gives the same token, so the output is what it would have been without it.
//! Draft tokens come from a request's own n-grams and grammar, which cost nothing, and from the [`Proposer`].

mod cost;
mod draft_model;
mod proposer;

pub use self::cost::Cost;
use self::proposer::Proposal;
pub use self::proposer::Proposer;
use super::cache::common_prefix;
use super::{Running, Scheduler};
use crate::engine::{Cuts, Engine, EngineError, MAX_DRAFT_TOKENS_PER_STEP, SeqId, Token};
use crate::generation::DraftToken;
use crate::status::Gauges;

/// A sequence that is computing more tokens than this is in its prompt, or catching up after rejected draft tokens.
pub const MAX_BACKLOG: usize = 8;

/// One request's part in it, for the current step.
#[derive(Default)]
pub struct Speculation {
    /// The first of `drafted`, which are in the batch.
    pub draft: Vec<Token>,
    drafted: Vec<DraftToken>,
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
    /// Gives the sequences that will draw a token in this step up to `room` draft tokens in all.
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
                job.generation.draft(most, floor, &mut job.speculation.drafted);
            }
        }
        if let Some(proposer) = self.proposer.as_mut().filter(|_| most > 0) {
            proposer.propose(&mut self.running, &mut self.cache, &self.cost, most, &mut self.scratch)?;
        }
        self.choose_drafts(drawing, room);
        for job in self.running.iter_mut().filter(|job| needs_backup && !job.speculation.draft.is_empty()) {
            job.speculation.backup = self.cache.back_up(job.seq)?;
            if job.speculation.backup.is_none() {
                job.speculation.draft.clear();
            }
        }
        Ok(())
    }

    /// Takes the likeliest draft token of any sequence, for as long as that speeds the step up.
    fn choose_drafts(&mut self, drawing: usize, room: usize) {
        let mut expected = drawing as f32;
        for tokens in drawing..drawing + room {
            let all = self.running.iter_mut().map(|job| &mut job.speculation);
            let offers = all.filter_map(|it| Some((*it.drafted.get(it.draft.len())?, it)));
            let best = offers.max_by(|(a, _), (b, _)| a.chance.total_cmp(&b.chance));
            let Some((next, speculation)) =
                best.filter(|(it, _)| it.chance > self.cost.break_even(expected, tokens))
            else {
                break;
            };
            speculation.draft.push(next.token);
            expected += next.chance;
        }
    }

    /// Takes in the step's results.
    pub(super) fn verify(&mut self, gauges: &Gauges) -> Result<(), EngineError> {
        let mut first_row = 0;
        for index in 0..self.running.len() {
            let job = &mut self.running[index];
            let (draws, drafted) = (job.draws(), job.speculation.draft.len());
            job.computed += job.share;
            if draws {
                let accepted = self.draw(index, first_row)?;
                gauges.count_draft(drafted, accepted);
                self.drop_rejected(index, accepted)?;
                first_row += 1 + drafted;
            }
        }
        self.drop_backups();
        Ok(())
    }

    /// Draws tokens for as long as they bear out the draft. Says how many of its draft tokens were right.
    fn draw(&mut self, index: usize, first_row: usize) -> Result<usize, EngineError> {
        let Running { generation, computed, speculation, .. } = &mut self.running[index];
        // Row n follows the first n draft tokens, so it is of use only if the generation has taken exactly those. A draw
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

    fn drop_rejected(&mut self, index: usize, accepted: usize) -> Result<(), EngineError> {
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
