//! The engine's sequences: what each holds, which prefix a new request can reuse, and what to evict.
//!
//! Every call that changes the engine's cache goes through here, so the two cannot disagree. Room is counted
//! in tokens, but in whole pages of them.

mod eviction;
mod growth;
mod offload;
mod pages;

use std::time::Instant;

use self::pages::Pages;
use crate::engine::{
    BLOCK_TOKENS, Batch, Cuts, Encoded, Engine, EngineError, Forks, Limits, Mask, Page, Pixels, SeqId, Token,
};
use crate::generation::Row;
use crate::images::Images;
use crate::prompt_cache::{Key, PromptCache};

/// An idle sequence's tail of up to this length is overwritten, not preserved by a fork.
const DISPOSABLE_TAIL: usize = 16;

pub struct Cache<E> {
    engine: E,
    limits: Limits,
    sequences: Vec<Sequence>,
    pages: Pages,
    prompts: PromptCache,
    /// After memory ran out, the cache does not try to grow until then.
    next_growth: Instant,
}

#[derive(Default)]
struct Sequence {
    tokens: Vec<Token>,
    /// As many as the tokens need.
    pages: Vec<Page>,
    running: bool,
    /// Kept at this length for others to fork, since it could not be cut back to it.
    checkpoint: bool,
    last_used: Option<Instant>,
    /// Being restored, and of no use until its state has come.
    lacks_state: bool,
    /// The keys of the first blocks, which are in the prompt cache.
    saved_blocks: Vec<Key>,
    /// All of it is in the prompt cache.
    is_saved: bool,
}

/// What the cache holds of a prompt.
#[derive(Clone, Copy, Default)]
pub struct Lookup {
    source: Option<SeqId>,
    /// The prefix that `source` can provide.
    pub len: usize,
    /// The longest prefix in common with any sequence, even one that cannot be cut there.
    pub common: usize,
    common_source: Option<SeqId>,
}

impl Lookup {
    /// For a restore that goes on from `len`, which is at most `common`.
    pub fn up_to(&self, len: usize) -> Self {
        let source = if self.len >= len { self.source } else { self.common_source };
        Self { source: source.filter(|_| len > 0), len, ..*self }
    }
}

impl<E: Engine> Cache<E> {
    pub fn new(engine: E, limits: Limits, prompts: PromptCache) -> Self {
        let sequences = (0..limits.sequences).map(|_| Sequence::default()).collect();
        Self { engine, limits, sequences, pages: Pages::default(), prompts, next_growth: Instant::now() }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn tokens(&self, seq: SeqId) -> &[Token] {
        &self.sequences[seq].tokens
    }

    pub fn capacity(&self) -> usize {
        self.limits.pages() * self.limits.page_tokens()
    }

    pub fn used(&self) -> usize {
        self.pages.used() * self.limits.page_tokens()
    }

    /// The room that running sequences hold, which eviction cannot free.
    pub fn pinned(&self) -> usize {
        self.pages.pinned() * self.limits.page_tokens()
    }

    /// The room that `seq` must be given to take `tokens` more.
    pub fn growth(&self, seq: SeqId, tokens: usize) -> usize {
        let sequence = &self.sequences[seq];
        let added = self.pages_for(sequence.tokens.len() + tokens) - sequence.pages.len();
        (added + usize::from(self.must_copy_last_page(seq))) * self.limits.page_tokens()
    }

    /// Makes room for the batch, gives it its pages, and starts its step.
    pub fn submit(&mut self, batch: &mut Batch) -> Result<(), EngineError> {
        let growth = batch.chunks.iter().map(|chunk| self.growth(chunk.seq, chunk.len)).sum();
        if !self.make_room(growth, None)? {
            return Err(EngineError::CacheFull);
        }
        for chunk in &batch.chunks {
            batch.page_copies.extend(self.unshare_last_page(chunk.seq));
            self.resize(chunk.seq, chunk.position + chunk.len);
            if let Forks::Pages(_) = self.limits.forks {
                batch.page_tables.extend(&self.sequences[chunk.seq].pages);
            }
        }
        let submitted = self.engine.submit(batch);
        for (chunk, tokens) in batch.iter() {
            match submitted {
                Ok(()) => self.sequences[chunk.seq].tokens.extend_from_slice(tokens),
                Err(_) => self.resize(chunk.seq, chunk.position),
            }
        }
        submitted
    }

    pub fn collect(&mut self, masks: &[Option<Mask>]) -> Result<(), EngineError> {
        self.engine.collect(masks)
    }

    pub fn step_head(&mut self, batch: &Batch) -> Result<(), EngineError> {
        self.engine.step_head(batch)
    }

    pub fn encode(&mut self, pixels: Pixels) -> Result<Encoded, EngineError> {
        self.engine.encode(pixels)
    }

    pub fn row(&mut self, index: usize) -> Row<'_, E> {
        Row::new(&mut self.engine, index)
    }

    pub fn look_up(&self, tokens: &[Token], images: &Images) -> Lookup {
        let mut best = Lookup::default();
        let mut best_rank = (0, false);
        for (seq, sequence) in self.sequences.iter().enumerate().filter(|(_, it)| !it.lacks_state) {
            let len = images.whole(common_prefix(&sequence.tokens, tokens));
            if len > best.common {
                (best.common, best.common_source) = (len, Some(seq));
            }
            // Of equal prefixes, a running one is paid for already if forks share, and an idle one can be taken over.
            let rank = (len, sequence.running == self.limits.forks.share());
            let available = !sequence.running || self.limits.forks != Forks::Never;
            if len > 0 && rank > best_rank && available && self.can_cut(seq, len) {
                (best.source, best.len, best_rank) = (Some(seq), len, rank);
            }
        }
        best
    }

    /// What a sequence of `len` tokens that starts from `lookup` would add to [`Cache::pinned`], at most.
    pub fn room_to_start(&self, lookup: &Lookup, len: usize) -> usize {
        let whole_pages = lookup.len / self.limits.page_tokens();
        let already_pinned = lookup.source.filter(|_| self.limits.forks.share()).map_or(0, |seq| {
            self.sequences[seq].pages[..whole_pages].partition_point(|&page| self.pages.is_pinned(page))
        });
        // A page that the prefix ends in is held until it has been copied.
        let copied = self.pages_for(lookup.len) - whole_pages;
        (self.pages_for(len) + copied - already_pinned) * self.limits.page_tokens()
    }

    /// Starts a running sequence, and says how many tokens it has. Some sequence must be idle.
    pub fn claim(&mut self, lookup: &Lookup) -> Result<(SeqId, usize), EngineError> {
        let reused = match lookup.source {
            Some(source) => self.reuse(source, lookup.len)?,
            None => None,
        };
        let seq = if reused.is_some() { reused } else { self.vacate(None)? };
        let seq = seq.ok_or_else(|| EngineError::Failed("every sequence is in use".into()))?;
        let sequence = &mut self.sequences[seq];
        (sequence.running, sequence.checkpoint, sequence.is_saved) = (true, false, false);
        // They may have left the prompt cache since.
        sequence.saved_blocks.clear();
        self.pages.pin(&sequence.pages);
        Ok((seq, sequence.tokens.len()))
    }

    /// Cuts a running sequence back to `len` tokens, or empties it if the engine cannot. Says how many are left.
    pub fn rewind(&mut self, seq: SeqId, len: usize) -> Result<usize, EngineError> {
        if len == self.sequences[seq].tokens.len() {
            return Ok(len);
        }
        let len = if self.can_cut(seq, len) { len } else { 0 };
        if len > 0 {
            self.truncate(seq, len)?;
        } else {
            self.free(seq);
            self.sequences[seq].running = true;
        }
        Ok(len)
    }

    /// Leaves a running sequence's tokens for later requests.
    pub fn release(&mut self, seq: SeqId) {
        self.stop(seq);
        if self.sequences[seq].lacks_state {
            return self.free(seq);
        }
        if self.limits.cuts != Cuts::Anywhere {
            return;
        }
        // An idle sequence that another begins with adds nothing.
        for other in (0..self.sequences.len()).filter(|&other| other != seq) {
            let (ours, theirs) = (&self.sequences[seq], &self.sequences[other]);
            if theirs.running || theirs.tokens.is_empty() {
                continue;
            }
            if ours.tokens.starts_with(&theirs.tokens) {
                self.free(other);
            } else if theirs.tokens.starts_with(&ours.tokens) {
                self.touch(other);
                return self.free(seq);
            }
        }
    }

    /// Ends a running sequence whose cache cannot be trusted.
    pub fn discard(&mut self, seq: SeqId) {
        self.stop(seq);
        self.free(seq);
    }

    /// Keeps a running sequence's present state: in the prompt cache, or else if a sequence is idle and a copy needs at most `spare` tokens.
    pub fn checkpoint(&mut self, seq: SeqId, spare: usize) -> Result<(), EngineError> {
        let len = self.sequences[seq].tokens.len();
        if self.offloads_checkpoint(len) {
            self.save_checkpoint(seq)?;
        } else if (self.limits.forks.share() || len <= spare)
            && let Some(copy) = self.fork(seq, len)?
        {
            self.sequences[copy].checkpoint = true;
            self.touch(copy);
        }
        Ok(())
    }

    /// A fork of a running sequence, to [`Cache::revert`] to. It counts as running until it is discarded.
    pub fn back_up(&mut self, seq: SeqId) -> Result<Option<SeqId>, EngineError> {
        let len = self.sequences[seq].tokens.len();
        let backup = if self.limits.forks.share() && len > 0 { self.fork(seq, len)? } else { None };
        if let Some(sequence) = backup.map(|backup| &mut self.sequences[backup]) {
            sequence.running = true;
            self.pages.pin(&sequence.pages);
        }
        Ok(backup)
    }

    /// Takes `seq` back to its backup, whose length is returned. Only its first `right` tokens were right.
    pub fn revert(&mut self, seq: SeqId, backup: SeqId, right: usize) -> Result<usize, EngineError> {
        let len = self.sequences[backup].tokens.len();
        let len = match self.engine.revert(seq, backup, len, right) {
            Err(EngineError::CacheFull) => 0,
            result => result.map(|()| len)?,
        };
        self.forget_from(seq, len);
        Ok(len)
    }

    /// An idle sequence with the first `len` tokens of `source`: a fork if `source` is worth keeping, or else itself.
    fn reuse(&mut self, source: SeqId, len: usize) -> Result<Option<SeqId>, EngineError> {
        let Sequence { running, checkpoint, ref tokens, .. } = self.sequences[source];
        let tail = tokens.len() - len;
        if running || checkpoint || tail > DISPOSABLE_TAIL || !self.can_cut(source, len) {
            if let Some(fork) = self.fork(source, len)? {
                // A request that shares only the start of a conversation does not keep the rest of it alive.
                if tail <= len {
                    self.touch(source);
                }
                return Ok(Some(fork));
            }
            let vacancy = self.sequences.iter().any(|it| !it.running && it.tokens.is_empty());
            if running || (tail > len && vacancy) || !self.can_cut(source, len) {
                return Ok(None);
            }
            while self.save_next(source, true)? {}
        }
        self.truncate(source, len)?;
        Ok(Some(source))
    }

    /// `None` if the engine cannot fork, or has no sequence or room to spare.
    fn fork(&mut self, from: SeqId, len: usize) -> Result<Option<SeqId>, EngineError> {
        let copied = match self.limits.forks {
            Forks::Never => return Ok(None),
            Forks::Copy => len,
            Forks::Share | Forks::Pages(_) => 0,
        };
        let source = &self.sequences[from];
        let kept = self.pinned() + if source.running || copied == 0 { 0 } else { source.tokens.len() };
        if kept + copied > self.capacity() {
            return Ok(None);
        }
        let Some(to) = self.vacate(Some(from))? else { return Ok(None) };
        self.make_room(copied, Some(from))?;
        match self.engine.fork(from, to, len) {
            Err(EngineError::CacheFull) => return Ok(None),
            result => result?,
        }
        let tokens = self.sequences[from].tokens[..len].to_vec();
        let pages = self.sequences[from].pages[..self.pages_for(len - copied)].to_vec();
        self.pages.share(&pages);
        self.sequences[to] = Sequence { tokens, pages, ..Sequence::default() };
        self.resize(to, len);
        Ok(Some(to))
    }

    fn can_cut(&self, seq: SeqId, len: usize) -> bool {
        self.limits.cuts == Cuts::Anywhere || len >= self.engine.shortest_cut(seq)
    }

    fn truncate(&mut self, seq: SeqId, len: usize) -> Result<(), EngineError> {
        if len < self.sequences[seq].tokens.len() {
            self.engine.truncate(seq, len)?;
            self.forget_from(seq, len);
        }
        Ok(())
    }

    fn forget_from(&mut self, seq: SeqId, len: usize) {
        self.sequences[seq].tokens.truncate(len);
        self.sequences[seq].saved_blocks.truncate(len / BLOCK_TOKENS);
        self.resize(seq, len);
    }

    fn free(&mut self, seq: SeqId) {
        self.resize(seq, 0);
        if !std::mem::take(&mut self.sequences[seq]).tokens.is_empty() {
            self.engine.free(seq);
        }
    }

    fn pages_for(&self, tokens: usize) -> usize {
        tokens.div_ceil(self.limits.page_tokens())
    }

    /// Gives `seq` exactly the pages that `len` tokens need.
    fn resize(&mut self, seq: SeqId, len: usize) {
        let wanted = self.pages_for(len);
        let Sequence { pages, running, .. } = &mut self.sequences[seq];
        let kept = wanted.min(pages.len());
        pages.extend((kept..wanted).map(|_| self.pages.allocate()));
        if *running {
            self.pages.pin(&pages[kept..wanted]);
            self.pages.unpin(&pages[wanted..]);
        }
        self.pages.release(pages.drain(wanted..));
    }

    /// Whether the next token of `seq` would land in a page that another sequence reads.
    fn must_copy_last_page(&self, seq: SeqId) -> bool {
        let Sequence { tokens, pages, .. } = &self.sequences[seq];
        pages.get(tokens.len() / self.limits.page_tokens()).is_some_and(|&page| self.pages.is_shared(page))
    }

    /// Copy on write. Says which page the engine must copy to which.
    fn unshare_last_page(&mut self, seq: SeqId) -> Option<(Page, Page)> {
        let shared = *self.sequences[seq].pages.last().filter(|_| self.must_copy_last_page(seq))?;
        let len = self.sequences[seq].tokens.len();
        self.resize(seq, len - len % self.limits.page_tokens());
        self.resize(seq, len);
        Some((shared, *self.sequences[seq].pages.last()?))
    }

    fn stop(&mut self, seq: SeqId) {
        self.sequences[seq].running = false;
        self.pages.unpin(&self.sequences[seq].pages);
        self.touch(seq);
    }

    fn touch(&mut self, seq: SeqId) {
        self.sequences[seq].last_used = Some(Instant::now());
    }
}

pub fn common_prefix(a: &[Token], b: &[Token]) -> usize {
    // Whole blocks compare as memory, several times faster than token by token.
    let blocks = a.as_chunks::<64>().0.iter().zip(b.as_chunks::<64>().0).take_while(|(a, b)| a == b).count();
    let start = blocks * 64;
    start + a[start..].iter().zip(&b[start..]).take_while(|(a, b)| a == b).count()
}
