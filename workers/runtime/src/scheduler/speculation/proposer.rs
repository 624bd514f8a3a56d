//! Draft tokens that take a model's time: a draft model's, or those of the model's own head.
//!
//! It proposes in rounds, one token for each sequence, while the measured acceptance rate outweighs the measured time
//! of a round. Where even one round does not, it takes only a small share of the time, to see whether that changes.

use std::time::{Duration, Instant};

use super::cost::{Cost, Outlook};
use super::draft_model::DraftModel;
use crate::engine::{Batch, Engine, EngineError, Limits, Token};
use crate::generation::{DraftToken, Odds, Scratch};
use crate::scheduler::budget::Budget;
use crate::scheduler::cache::Cache;
use crate::scheduler::{Draft, Running};

const MAX_ROUNDS: usize = 8;

/// Until this many proposals are scored, two for each sequence join the step regardless, so that their cost is known.
const FIRST_TRIALS: usize = 32;

/// The shares of step time for catching up on prompts while proposing pays, and for trials while it does not.
const CATCH_UP_SHARE: f32 = 0.25;
const TRIAL_SHARE: f32 = 0.01;

/// Proposals are classed by the probability that their proposer gave them. These are each class's first acceptance rate.
const FIRST_ODDS: [f32; 5] = [0.35, 0.5, 0.6, 0.75, 0.9];

pub struct Proposer<E> {
    /// Without one, it is the model's own head.
    draft_model: Option<DraftModel<E>>,
    vocabulary: usize,
    odds: [Odds; FIRST_ODDS.len()],
    overall: Odds,
    round_seconds: f32,
    scored: usize,
    pays: bool,
    time: Budget,
}

pub struct Proposal {
    pub token: Token,
    class: usize,
    /// That it and all before it are right.
    chance: f32,
}

impl<E: Engine> Proposer<E> {
    pub fn choose(draft: Option<Draft<E>>, limits: &Limits) -> Option<Self> {
        (draft.is_some() || limits.has_head).then(|| Self {
            vocabulary: draft.as_ref().map_or(usize::MAX, |draft| draft.vocabulary),
            draft_model: draft.map(DraftModel::new),
            odds: FIRST_ODDS.map(Odds::new),
            overall: Odds::new(0.7),
            round_seconds: 0.0,
            scored: 0,
            pays: true,
            time: Budget::new(Duration::from_millis(500)),
        })
    }

    pub fn earn(&mut self, step: Duration) {
        self.time.earn(step, if self.pays { CATCH_UP_SHARE } else { TRIAL_SHARE });
    }

    /// Gives sequences up to `most` draft tokens, where those are likelier than the ones that they have.
    pub fn propose(
        &mut self,
        jobs: &mut [Running],
        main: &mut Cache<E>,
        cost: &Cost,
        most: usize,
        scratch: &mut Scratch,
    ) -> Result<(), EngineError> {
        if let Some(model) = &mut self.draft_model {
            model.release_others(jobs);
        }
        let drawing = jobs.iter().filter(|job| job.draws()).count();
        let mut outlook = Outlook { drawing, drafted: 0, expected: drawing as f32, seconds: 0.0 };
        let could_do_better = |job: &&mut Running| {
            job.is_past_its_prompt()
                && job.generation.room_for_draft() > 0
                && job.speculation.drafted.first().is_none_or(|next| next.chance < self.overall.chance())
        };
        let mut active: Vec<&mut Running> = jobs.iter_mut().filter(could_do_better).collect();
        if active.is_empty() {
            return Ok(());
        }
        let is_new = self.scored < FIRST_TRIALS;
        self.pays = is_new || cost.pays(outlook, self.after_round(outlook, &active));
        if !self.pays && !self.time.is_left() {
            return Ok(());
        }
        let started = Instant::now();
        if let Some(model) = &mut self.draft_model {
            model.catch_up(&mut active, &mut self.time)?;
        }
        let caught_up = started.elapsed();

        for round in 1..=most.min(MAX_ROUNDS) {
            if active.is_empty() || !self.round(&mut active, main, scratch)? {
                break;
            }
            let gained: f32 = active.iter().map(|job| chance(job)).sum();
            outlook = Outlook { expected: outlook.expected + gained, ..self.after_round(outlook, &active) };
            let floor = cost.break_even(outlook.expected, drawing + outlook.drafted) / self.overall.chance();
            active.retain(|job| (is_new || chance(job) > floor) && job.generation.room_for_draft() > round);
            let goes_on =
                if is_new { round < 2 } else { cost.pays(outlook, self.after_round(outlook, &active)) };
            if !goes_on {
                break;
            }
        }
        if let Some(model) = &mut self.draft_model {
            model.finish()?;
        }
        if !self.pays {
            self.time.spend(started.elapsed() - caught_up);
        }
        jobs.iter_mut().for_each(prefer_proposals);
        Ok(())
    }

    /// Compares proposals with what was drawn, up to the first that was wrong.
    pub fn score(&mut self, proposals: &[Proposal], drawn: &[Token]) {
        for (proposal, &token) in proposals.iter().zip(drawn) {
            self.odds[proposal.class].observe(proposal.token == token);
            self.scored += 1;
            self.overall.observe(proposal.token == token);
            if proposal.token != token {
                break;
            }
        }
    }

    fn after_round(&self, before: Outlook, active: &[&mut Running]) -> Outlook {
        Outlook {
            drafted: before.drafted + active.len(),
            expected: before.expected
                + active.iter().map(|job| chance(job) * self.overall.chance()).sum::<f32>(),
            seconds: before.seconds + self.round_seconds,
            ..before
        }
    }

    /// Adds a proposal to each of `active`. False if there was no room to.
    fn round(
        &mut self,
        active: &mut [&mut Running],
        main: &mut Cache<E>,
        scratch: &mut Scratch,
    ) -> Result<bool, EngineError> {
        let started = Instant::now();
        let stepped = match &mut self.draft_model {
            Some(model) => model.step(active),
            None => main.step_head(&last_tokens(active)).map(|()| main),
        };
        let cache = match stepped {
            Err(EngineError::CacheFull) => return Ok(false),
            result => result?,
        };
        for (row, job) in active.iter_mut().enumerate() {
            let ahead = job.speculation.proposals.len();
            let (token, probability) =
                job.generation.propose(cache.row(row), self.vocabulary, ahead, scratch)?;
            let class = ((probability * FIRST_ODDS.len() as f32) as usize).min(FIRST_ODDS.len() - 1);
            let chance =
                if self.scored < FIRST_TRIALS { 1.0 } else { chance(job) * self.odds[class].chance() };
            job.speculation.proposals.push(Proposal { token, class, chance });
        }
        // A quicker round counts for more, so that one stall does not turn the proposer off for long.
        let took = started.elapsed().as_secs_f32();
        self.round_seconds += (took - self.round_seconds) * if took < self.round_seconds { 0.5 } else { 0.1 };
        Ok(true)
    }
}

/// That all of its proposals so far are right.
fn chance(job: &Running) -> f32 {
    job.speculation.proposals.last().map_or(1.0, |proposal| proposal.chance)
}

fn last_tokens(active: &[&mut Running]) -> Batch {
    let mut batch = Batch::default();
    for Running { generation, speculation, seq, .. } in active.iter().map(|job| &**job) {
        let known = generation.tokens().len() - 1;
        let token =
            speculation.proposals.last().map_or(generation.tokens()[known], |proposal| proposal.token);
        batch.push(*seq, known + speculation.proposals.len(), &[token], 1);
    }
    batch
}

fn prefer_proposals(job: &mut Running) {
    let proposed =
        job.speculation.proposals.iter().map(|it| DraftToken { token: it.token, chance: it.chance });
    let drafted = &mut job.speculation.drafted;
    if proposed.clone().map(|it| it.chance).sum::<f32>() > drafted.iter().map(|it| it.chance).sum() {
        *drafted = proposed.collect();
    }
}
