//! Allocates the pages of the layers that keep only a window. The runtime's pages serve those that keep every token.
//!
//! There are enough for every sequence's window and one step, so none is ever lacking. Forks share them.

use drover_folder::window_tokens;
use drover_runtime::{Batch, Limits, Page, SeqId};

use crate::kernels::PAGE_TOKENS;
use crate::{EngineError, Result};

pub struct Windows {
    window: usize,
    /// For each page, how many sequences have it.
    holders: Vec<u16>,
    vacant: Vec<Page>,
    sequences: Vec<Tail>,
}

#[derive(Default)]
struct Tail {
    /// The pages that the sequence has left behind.
    dropped: usize,
    pages: Vec<Page>,
}

/// What a step needs, in the form of [`Batch`]'s own.
pub struct WindowPages {
    pub tables: Vec<Page>,
    pub copies: Vec<(Page, Page)>,
}

impl Windows {
    pub fn new(window: usize, limits: &Limits) -> Self {
        let pages = window_tokens(window, limits.sequences, limits.batch_tokens).div_ceil(PAGE_TOKENS);
        Self {
            window,
            holders: vec![0; pages],
            vacant: (0..pages as Page).rev().collect(),
            sequences: (0..limits.sequences).map(|_| Tail::default()).collect(),
        }
    }

    pub fn pages(&self) -> usize {
        self.holders.len()
    }

    /// Drops what lies behind every window, given each sequence's length, and adds the pages that the batch writes.
    pub fn prepare(&mut self, batch: &Batch, lengths: &[usize]) -> Result<WindowPages> {
        for (seq, &len) in lengths.iter().enumerate() {
            // One page later than it could, so that an answer's last tokens can still be cut off.
            self.drop_before(seq, self.first_page(len).saturating_sub(1));
        }
        let (mut tables, mut copies) = (Vec::new(), Vec::new());
        for chunk in &batch.chunks {
            let last = self.sequences[chunk.seq].pages.last().copied();
            if let Some(shared) =
                last.filter(|&it| chunk.position % PAGE_TOKENS > 0 && self.holders[it as usize] > 1)
            {
                self.truncate(chunk.seq, chunk.position - chunk.position % PAGE_TOKENS);
                copies.push((shared, self.add_page(chunk.seq)?));
            }
            self.extend(chunk.seq, chunk.position + chunk.len)?;
            let Tail { dropped, pages } = &self.sequences[chunk.seq];
            tables.extend(std::iter::repeat_n(&0, *dropped).chain(pages));
        }
        Ok(WindowPages { tables, copies })
    }

    pub fn shortest_cut(&self, seq: SeqId) -> usize {
        match self.sequences[seq].dropped {
            0 => 0,
            dropped => dropped * PAGE_TOKENS + self.window,
        }
    }

    pub fn truncate(&mut self, seq: SeqId, len: usize) {
        let Tail { dropped, pages } = &mut self.sequences[seq];
        let end = len.div_ceil(PAGE_TOKENS);
        *dropped = end.min(*dropped);
        let cut = pages.split_off((end - *dropped).min(pages.len()));
        self.release(&cut);
    }

    pub fn fork(&mut self, from: SeqId, to: SeqId, len: usize) {
        let Tail { dropped, pages } = &self.sequences[from];
        pages.iter().for_each(|&page| self.holders[page as usize] += 1);
        self.sequences[to] = Tail { dropped: *dropped, pages: pages.clone() };
        self.truncate(to, len);
        self.drop_before(to, self.first_page(len));
    }

    /// The pages that hold the window of a sequence of `len` tokens.
    pub fn of_window(&self, seq: SeqId, len: usize) -> &[Page] {
        let Tail { dropped, pages } = &self.sequences[seq];
        &pages[self.first_page(len).saturating_sub(*dropped)..]
    }

    /// Gives it new ones, to be restored into.
    pub fn renew(&mut self, seq: SeqId, len: usize) -> Result<()> {
        self.truncate(seq, 0);
        self.sequences[seq].dropped = self.first_page(len);
        self.extend(seq, len)
    }

    fn first_page(&self, len: usize) -> usize {
        len.saturating_sub(self.window) / PAGE_TOKENS
    }

    fn drop_before(&mut self, seq: SeqId, page: usize) {
        let Tail { dropped, pages } = &mut self.sequences[seq];
        let behind: Vec<Page> = pages.drain(..page.saturating_sub(*dropped).min(pages.len())).collect();
        *dropped += behind.len();
        self.release(&behind);
    }

    fn extend(&mut self, seq: SeqId, len: usize) -> Result<()> {
        let Tail { dropped, pages } = &self.sequences[seq];
        (dropped + pages.len()..len.div_ceil(PAGE_TOKENS)).try_for_each(|_| self.add_page(seq).map(drop))
    }

    fn add_page(&mut self, seq: SeqId) -> Result<Page> {
        let page =
            self.vacant.pop().ok_or_else(|| EngineError::Failed("the windows have no page left".into()))?;
        self.holders[page as usize] = 1;
        self.sequences[seq].pages.push(page);
        Ok(page)
    }

    fn release(&mut self, pages: &[Page]) {
        for &page in pages {
            self.holders[page as usize] -= 1;
            self.vacant.extend((self.holders[page as usize] == 0).then_some(page));
        }
    }
}
