//! A paged cache that holds a hash for each token, to check the runtime's page tables against the truth.

use drover_runtime::{Batch, Limits, Page, SeqId};

pub const PAGE_TOKENS: usize = 16;

pub struct Paged(Vec<[u64; PAGE_TOKENS]>);

impl Paged {
    pub fn new(limits: &Limits) -> Self {
        Self(vec![[0; PAGE_TOKENS]; limits.pages()])
    }

    pub fn grow(&mut self, limits: &Limits) {
        self.0.resize(limits.pages(), [0; PAGE_TOKENS]);
    }

    pub fn read(&self, pages: &[Page]) -> impl Iterator<Item = u64> {
        pages.iter().flat_map(|&page| self.0[page as usize])
    }

    pub fn write(&mut self, pages: &[Page], hashes: impl Iterator<Item = u64>) {
        for (index, hash) in hashes.enumerate() {
            self.0[pages[index / PAGE_TOKENS] as usize][index % PAGE_TOKENS] = hash;
        }
    }

    /// `hashes` gives those of a whole sequence, with the batch's tokens.
    pub fn step(&mut self, batch: &Batch, hashes: impl Fn(SeqId) -> Vec<u64>) {
        for &(from, to) in &batch.page_copies {
            self.0[to as usize] = self.0[from as usize];
        }
        let mut tables = &batch.page_tables[..];
        let mut sequences = Vec::new();
        for chunk in &batch.chunks {
            let hashes = hashes(chunk.seq);
            let table =
                tables.split_off(..hashes.len().div_ceil(PAGE_TOKENS)).expect("a page for every token");
            for (position, &hash) in hashes.iter().enumerate().skip(chunk.position) {
                self.0[table[position / PAGE_TOKENS] as usize][position % PAGE_TOKENS] = hash;
            }
            sequences.push((table, hashes));
        }
        assert!(tables.is_empty(), "the batch has pages for no token");
        for (table, hashes) in sequences {
            assert!(self.read(table).take(hashes.len()).eq(hashes), "a sequence's pages hold other tokens");
        }
    }
}
