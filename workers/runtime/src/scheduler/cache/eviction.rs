//! Makes room in the engine. Idle tokens leave, least recently used first, for the prompt cache if there is one.

use super::{Cache, Sequence};
use crate::engine::{BLOCK_TOKENS, Cuts, Engine, EngineError, SeqId};

/// Eviction takes at least this much off an idle sequence, so that it does not happen at every step.
const MIN_EVICTION: usize = 128;

impl<E: Engine> Cache<E> {
    /// Evicts until `room` more is free, and says whether it is.
    ///
    /// A page that several sequences share is freed only once the last of them is cut, so this may take many rounds.
    pub(super) fn make_room(&mut self, room: usize, keep: Option<SeqId>) -> Result<bool, EngineError> {
        while let excess @ 1.. = (self.used() + room).saturating_sub(self.capacity()) {
            let Some(seq) = self.oldest_idle(keep, |it| self.takes_room(it)) else { return Ok(false) };
            self.evict_end(seq, excess.max(MIN_EVICTION))?;
        }
        Ok(true)
    }

    /// Evicts one idle sequence, if any holds tokens.
    pub fn evict_oldest(&mut self) -> Result<bool, EngineError> {
        let Some(seq) = self.oldest_idle(None, |it| !it.tokens.is_empty()) else { return Ok(false) };
        self.evict(seq).map(|()| true)
    }

    /// An empty idle sequence, evicting the least recently used if need be.
    pub(super) fn vacate(&mut self, keep: Option<SeqId>) -> Result<Option<SeqId>, EngineError> {
        let seq =
            self.oldest_idle(keep, |it| it.tokens.is_empty()).or_else(|| self.oldest_idle(keep, |_| true));
        seq.map(|seq| self.evict(seq).map(|()| seq)).transpose()
    }

    /// Saves what the prompt cache lacks of an idle sequence, and empties it.
    pub fn evict(&mut self, seq: SeqId) -> Result<(), EngineError> {
        while self.save_next(seq, true)? {}
        self.free(seq);
        Ok(())
    }

    /// Evicts at least the last `tokens`. The start of a conversation is what others share, so it stays longest.
    fn evict_end(&mut self, seq: SeqId, tokens: usize) -> Result<(), EngineError> {
        let mut len = self.sequences[seq].tokens.len().saturating_sub(tokens);
        let saves = self.is_worth_saving(&self.sequences[seq]);
        if saves {
            len -= len % BLOCK_TOKENS;
        }
        // A saved end is of no use without the state that goes with it.
        if len == 0 || !self.can_cut(seq, len) || saves && self.limits.cuts != Cuts::Anywhere {
            return self.evict(seq);
        }
        if saves {
            self.save_from(seq, len)?;
        }
        self.truncate(seq, len)
    }

    /// Sequences share only their beginnings. So if a running one holds an idle one's last page, it holds them all.
    pub(super) fn takes_room(&self, sequence: &Sequence) -> bool {
        sequence.pages.last().is_some_and(|&page| !self.pages.is_pinned(page))
    }

    pub(super) fn oldest_idle(
        &self,
        keep: Option<SeqId>,
        wanted: impl Fn(&Sequence) -> bool,
    ) -> Option<SeqId> {
        let idle = self.sequences.iter().enumerate().filter(|&(seq, it)| !it.running && Some(seq) != keep);
        idle.filter(|(_, it)| wanted(it)).min_by_key(|(_, it)| it.last_used).map(|(seq, _)| seq)
    }
}
