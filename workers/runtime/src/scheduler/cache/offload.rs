//! Copies sequences between the engine and the prompt cache, a block at a time, so that steps can run in between.

use std::time::Duration;

use super::{Cache, Lookup, Sequence};
use crate::engine::{BLOCK_TOKENS, Block, Cuts, Engine, EngineError, Limits, Page, SeqId, Token};
use crate::prompt_cache::{Key, Plan, PromptCache, Restore};

/// An agent is usually back from a tool this soon, and would only have to be restored.
const GRACE: Duration = Duration::from_secs(2);

impl<E: Engine> Cache<E> {
    pub fn prompts(&self) -> &PromptCache {
        &self.prompts
    }

    /// How the prompt cache can improve on `lookup`.
    pub fn plan(&self, tokens: &[Token], lookup: &Lookup) -> Option<Plan> {
        self.prompts.plan(tokens, lookup.len, lookup.common, self.has_state())
    }

    /// For a running sequence that is as long as the plan's start.
    pub fn begin_restore(&mut self, seq: SeqId, plan: Plan) -> Restore {
        self.sequences[seq].lacks_state = self.has_state();
        self.prompts.read(plan)
    }

    /// Adds one part to a sequence on its way to `tokens`. False if the engine does not take it.
    pub fn restore(
        &mut self,
        seq: SeqId,
        key: Key,
        bytes: &[u8],
        tokens: &[Token],
    ) -> Result<bool, EngineError> {
        let position = self.sequences[seq].tokens.len();
        let len = if key.is_state { 0 } else { key.len };
        if !self.make_room(self.growth(seq, len), None)? {
            return Ok(false);
        }
        self.resize(seq, position + len);
        let restored = match key.is_state {
            true => self.engine.restore_state(seq, bytes),
            false => self
                .engine
                .restore(&block(&self.limits, seq, &self.sequences[seq].pages, position, len), bytes),
        };
        match restored {
            Ok(()) => {
                self.sequences[seq].tokens.extend(&tokens[position..][..len]);
                self.sequences[seq].lacks_state &= !key.is_state;
                Ok(true)
            }
            Err(error @ (EngineError::CacheFull | EngineError::Invalid(_))) => {
                tracing::debug!("a saved block does not fit the engine: {error}");
                self.resize(seq, position);
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Drops the rest of a restore that failed, so that it is computed and saved anew.
    pub fn abandon(&mut self, restore: Restore) {
        restore.keys.into_iter().for_each(|key| self.prompts.forget(key));
    }

    /// Copies one part that the prompt cache lacks. False if there is none, for now: of a running sequence, only whole
    /// blocks are saved.
    pub fn save_next(&mut self, seq: SeqId, is_leaving: bool) -> Result<bool, EngineError> {
        while self.is_unsaved(&self.sequences[seq]) {
            let Sequence { tokens, saved_blocks, .. } = &self.sequences[seq];
            let position = saved_blocks.len() * BLOCK_TOKENS;
            let parent = saved_blocks.last().map_or(self.prompts.root(), |key| key.hash);
            if tokens.len() - position < BLOCK_TOKENS {
                return self.save_end(seq, is_leaving);
            }
            let key = Key::block(parent, &tokens[position..][..BLOCK_TOKENS]);
            self.sequences[seq].saved_blocks.push(key);
            if self.save(seq, position, key, is_leaving)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a checkpoint of `len` tokens goes to the prompt cache. It holds each block once, where a fork would copy all.
    pub fn offloads_checkpoint(&self, len: usize) -> bool {
        !self.limits.forks.share() && len >= BLOCK_TOKENS && self.prompts.could_hold(len)
    }

    /// Saves all of a running sequence as it is now.
    pub(super) fn save_checkpoint(&mut self, seq: SeqId) -> Result<(), EngineError> {
        while self.save_next(seq, true)? {}
        // Its first block may have shown that the rest cannot fit.
        if self.is_worth_saving(&self.sequences[seq]) {
            self.save_end(seq, true)?;
            self.sequences[seq].is_saved = false;
        }
        Ok(())
    }

    /// Saves the blocks from `position` on, last first, so that they leave the prompt cache in that order too.
    pub(super) fn save_from(&mut self, seq: SeqId, position: usize) -> Result<(), EngineError> {
        let chain =
            self.sequences[seq].tokens.chunks(BLOCK_TOKENS).scan(self.prompts.root(), |parent, tokens| {
                let key = Key::block(*parent, tokens);
                *parent = key.hash;
                Some(key)
            });
        let chain: Vec<Key> = chain.collect();
        for (index, key) in chain.into_iter().enumerate().skip(position / BLOCK_TOKENS).rev() {
            self.save(seq, index * BLOCK_TOKENS, key, true)?;
        }
        Ok(())
    }

    /// The sequence that most needs saving: an idle one, the oldest first, and then with `running_too` any other.
    pub fn next_to_save(&self, running_too: bool) -> Option<SeqId> {
        let any = || self.sequences.iter().position(|it| running_too && self.is_unsaved(it));
        self.oldest_idle(None, |it| self.is_unsaved(it)).or_else(any)
    }

    /// An idle sequence that could leave the engine without loss, now or once it is saved. Says which of the two.
    pub fn next_to_offload(&self, running_tokens: usize) -> Option<(SeqId, bool)> {
        let is_expected = |it: &Sequence| {
            it.tokens.len() <= running_tokens && it.last_used.is_some_and(|at| at.elapsed() < GRACE)
        };
        let may_leave = |it: &Sequence| {
            self.takes_room(it) && self.prompts.could_hold(it.tokens.len()) && !is_expected(it)
        };
        let saved = self.oldest_idle(None, |it| may_leave(it) && !self.is_unsaved(it));
        saved.map(|seq| (seq, true)).or_else(|| Some((self.oldest_idle(None, may_leave)?, false)))
    }

    /// Vacant room below the last page in use.
    pub fn gaps(&self) -> usize {
        (self.pages.extent() - self.pages.used()) * self.limits.page_tokens()
    }

    /// The sequences that hold the last page in use, if all of them could be restored after leaving the engine.
    pub fn movable_from_the_end(&self) -> Option<Vec<SeqId>> {
        let last = self.pages.extent().checked_sub(1)? as Page;
        let holders = || self.sequences.iter().enumerate().filter(|(_, it)| it.pages.contains(&last));
        let is_movable = holders().all(|(_, it)| !it.lacks_state && self.prompts.could_hold(it.tokens.len()));
        is_movable.then(|| holders().map(|(seq, _)| seq).collect())
    }

    pub(super) fn is_worth_saving(&self, sequence: &Sequence) -> bool {
        let len = sequence.tokens.len();
        len >= BLOCK_TOKENS && !sequence.is_saved && !sequence.lacks_state && self.prompts.could_hold(len)
    }

    fn is_unsaved(&self, sequence: &Sequence) -> bool {
        let has_new_block = sequence.tokens.len() / BLOCK_TOKENS > sequence.saved_blocks.len();
        self.is_worth_saving(sequence) && (has_new_block || !sequence.running)
    }

    /// Saves what follows a sequence's whole blocks: its last tokens, and its state.
    fn save_end(&mut self, seq: SeqId, is_leaving: bool) -> Result<bool, EngineError> {
        let mut chain = self.sequences[seq].saved_blocks.clone();
        let position = chain.len() * BLOCK_TOKENS;
        if let (Some(parent), rest @ [_, ..]) = (chain.last(), &self.sequences[seq].tokens[position..]) {
            let key = Key::block(parent.hash, rest);
            chain.push(key);
            self.save(seq, position, key, is_leaving)?;
        }
        if let Some(key) = chain.last().filter(|_| self.has_state()).map(|key| key.with_state(true)) {
            chain.push(key);
            if !self.prompts.has(key) {
                self.prompts.put(key, self.engine.save_state(seq)?, is_leaving);
            }
        }
        self.prompts.touch(&chain);
        self.sequences[seq].is_saved = true;
        Ok(true)
    }

    /// False if the prompt cache had the block already.
    fn save(&mut self, seq: SeqId, position: usize, key: Key, is_leaving: bool) -> Result<bool, EngineError> {
        if self.prompts.has(key) {
            return Ok(false);
        }
        let bytes =
            self.engine.save(&block(&self.limits, seq, &self.sequences[seq].pages, position, key.len))?;
        self.prompts.put(key, bytes, is_leaving);
        Ok(true)
    }

    fn has_state(&self) -> bool {
        self.limits.cuts != Cuts::Anywhere
    }
}

fn block<'a>(limits: &Limits, seq: SeqId, pages: &'a [Page], position: usize, len: usize) -> Block<'a> {
    let page_tokens = limits.page_tokens();
    Block {
        seq,
        position,
        len,
        pages: &pages[position / page_tokens..(position + len).div_ceil(page_tokens)],
    }
}
