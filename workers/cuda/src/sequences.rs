//! What a sequence has besides the runtime's pages: its windows and its recurrent state.

use drover_runtime::{Block, Page, SeqId};

use crate::cache::wrong_size;
use crate::{Fused, Result};

impl Fused {
    /// To zero, it frees the sequence.
    pub fn truncate(&mut self, seq: SeqId, len: usize) {
        self.lengths[seq] = len;
        self.windows.iter_mut().for_each(|windows| windows.truncate(seq, len));
    }

    pub fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<()> {
        self.lengths[to] = len;
        self.windows.iter_mut().for_each(|windows| windows.fork(from, to, len));
        self.stages.iter().try_for_each(|stage| stage.states.fork(from, to))
    }

    pub fn shortest_cut(&self, seq: SeqId) -> usize {
        let len = self.lengths[seq];
        self.windows.as_ref().map_or(len, |windows| windows.shortest_cut(seq).min(len))
    }

    pub fn save(&mut self, pages: &[Page]) -> Result<Vec<u8>> {
        let mut saved = Vec::with_capacity(self.stages.iter().map(|stage| stage.caches.bytes(pages)).sum());
        self.stages.iter_mut().try_for_each(|stage| stage.caches.save(pages, &mut saved)).map(|()| saved)
    }

    pub fn restore(&mut self, block: &Block, mut saved: &[u8]) -> Result<()> {
        self.stages.iter_mut().try_for_each(|stage| stage.caches.restore(block.pages, &mut saved))?;
        self.lengths[block.seq] += block.len;
        Ok(())
    }

    pub fn save_state(&mut self, seq: SeqId) -> Result<Vec<u8>> {
        let (pages, mut saved) = (self.window_pages(seq), Vec::new());
        for stage in &mut self.stages {
            stage.windows.save(&pages, &mut saved)?;
            stage.states.save(seq, &mut saved)?;
        }
        Ok(saved)
    }

    pub fn restore_state(&mut self, seq: SeqId, mut saved: &[u8]) -> Result<()> {
        self.windows.iter_mut().try_for_each(|windows| windows.renew(seq, self.lengths[seq]))?;
        let pages = self.window_pages(seq);
        self.stages.iter_mut().try_for_each(|stage| {
            stage.windows.restore(&pages, &mut saved)?;
            stage.states.restore(seq, saved.split_off(..stage.states.bytes).ok_or_else(wrong_size)?)
        })
    }

    fn window_pages(&self, seq: SeqId) -> Vec<Page> {
        self.windows
            .as_ref()
            .map(|windows| windows.of_window(seq, self.lengths[seq]).to_vec())
            .unwrap_or_default()
    }
}
