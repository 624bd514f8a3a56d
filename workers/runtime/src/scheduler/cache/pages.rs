//! Allocates the cache's pages, and counts one that several sequences share once.
//!
//! An engine that takes page tables stores its tokens where this says. For any other a page is one token, and this
//! only mirrors the engine's own allocation.

use crate::engine::Page;

#[derive(Default)]
pub struct Pages {
    /// Up to the last page in use.
    counts: Vec<Counts>,
    /// Every page below this is in use.
    first_vacant: usize,
    used: usize,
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
        self.used
    }

    /// The pages up to the last in use, vacant ones too.
    pub fn extent(&self) -> usize {
        self.counts.len()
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

    /// The first vacant page, as llama.cpp would choose.
    pub fn allocate(&mut self) -> Page {
        let page = self.first_vacant
            + self.counts[self.first_vacant..].iter().take_while(|it| it.holders > 0).count();
        if page == self.counts.len() {
            self.counts.push(Counts::default());
        }
        self.counts[page].holders = 1;
        (self.first_vacant, self.used) = (page + 1, self.used + 1);
        page as Page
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
                (self.first_vacant, self.used) = (self.first_vacant.min(page as usize), self.used - 1);
            }
        }
        while self.counts.pop_if(|counts| counts.holders == 0).is_some() {}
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
