//! Allocates the cache's pages, and counts one that several sequences share once.
//!
//! An engine that takes page tables stores its tokens where this says. For any other a page is one token, and this
//! only mirrors the engine's own allocation.

use crate::engine::Page;

#[derive(Default)]
pub struct Pages {
    counts: Vec<Counts>,
    vacant: Vec<Page>,
    pinned: usize,
}

#[derive(Default)]
struct Counts {
    /// Sequences that hold the page.
    holders: u16,
    /// Those of them that are running.
    pins: u16,
}

impl Pages {
    pub fn used(&self) -> usize {
        self.counts.len() - self.vacant.len()
    }

    pub fn pinned(&self) -> usize {
        self.pinned
    }

    pub fn is_pinned(&self, page: Page) -> bool {
        self.counts[page as usize].pins > 0
    }

    pub fn is_shared(&self, page: Page) -> bool {
        self.counts[page as usize].holders > 1
    }

    /// A vacant page is taken before a new one, so every page is below the most that were ever in use at once.
    pub fn allocate(&mut self) -> Page {
        let page = self.vacant.pop().unwrap_or_else(|| {
            self.counts.push(Counts::default());
            self.counts.len() as Page - 1
        });
        self.counts[page as usize].holders = 1;
        page
    }

    pub fn share(&mut self, pages: &[Page]) {
        for &page in pages {
            self.counts[page as usize].holders += 1;
        }
    }

    pub fn release(&mut self, pages: impl IntoIterator<Item = Page>) {
        for page in pages {
            let counts = &mut self.counts[page as usize];
            counts.holders -= 1;
            if counts.holders == 0 {
                self.vacant.push(page);
            }
        }
    }

    pub fn pin(&mut self, pages: &[Page]) {
        for &page in pages {
            let counts = &mut self.counts[page as usize];
            self.pinned += usize::from(counts.pins == 0);
            counts.pins += 1;
        }
    }

    pub fn unpin(&mut self, pages: &[Page]) {
        for &page in pages {
            let counts = &mut self.counts[page as usize];
            counts.pins -= 1;
            self.pinned -= usize::from(counts.pins == 0);
        }
    }
}
