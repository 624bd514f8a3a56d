//! One GPU's keys and values: the pages of the layers that keep every token, or of those that keep a window.

use std::collections::BTreeMap;
use std::rc::Rc;

use drover_runtime::{BLOCK_TOKENS, Page};
use drover_shared::folder::Heads;

use crate::driver::{Address, Buffer, Gpu, Pinned};
use crate::kernels::PAGE_TOKENS;
use crate::{EngineError, Result};

const PURPOSE: &str = "a layer's cache";
const BLOCK_PAGES: usize = BLOCK_TOKENS / PAGE_TOKENS;

pub struct PagedCache {
    gpu: Rc<Gpu>,
    /// By layer, each with the bytes of one of its pages.
    layers: BTreeMap<usize, (Buffer, usize)>,
    /// A block's pages are gathered here, so that they cross to the host in one copy.
    block: Buffer,
    on_host: Pinned<u8>,
}

impl PagedCache {
    pub fn new(gpu: Rc<Gpu>, heads: impl Iterator<Item = (usize, Heads)>, pages: usize) -> Result<Self> {
        let mut layers = BTreeMap::new();
        for (layer, heads) in heads {
            let page_bytes = 2 * heads.keys * PAGE_TOKENS * heads.width * 2;
            layers.insert(layer, (Buffer::new(gpu.context, pages * page_bytes, PURPOSE)?, page_bytes));
        }
        let block_bytes = BLOCK_PAGES * layers.values().map(|(_, bytes)| bytes).sum::<usize>();
        let (block, on_host) =
            (Buffer::new(gpu.context, block_bytes, PURPOSE)?, Pinned::zeroed(gpu.context, block_bytes)?);
        Ok(Self { gpu, layers, block, on_host })
    }

    pub fn address(&self, layer: usize) -> Option<Address> {
        self.layers.get(&layer).map(|(buffer, _)| buffer.address())
    }

    pub fn copy_page(&self, (from, to): (Page, Page)) -> Result<()> {
        let (sources, targets) = ([from], [to]);
        let mut pairs = self.places(&sources).zip(self.places(&targets));
        pairs.try_for_each(|((from, bytes), (to, _))| self.gpu.copy(to, from, bytes))
    }

    /// What `pages` take in all layers.
    pub fn bytes(&self, pages: &[Page]) -> usize {
        self.places(pages).map(|(_, bytes)| bytes).sum()
    }

    /// Appends the pages to `saved`.
    pub fn save(&mut self, pages: &[Page], saved: &mut Vec<u8>) -> Result<()> {
        pages.chunks(BLOCK_PAGES).try_for_each(|pages| self.save_block(pages, saved))
    }

    /// Takes the pages off the start of `saved`.
    pub fn restore(&mut self, pages: &[Page], saved: &mut &[u8]) -> Result<()> {
        pages.chunks(BLOCK_PAGES).try_for_each(|pages| {
            self.restore_block(pages, saved.split_off(..self.bytes(pages)).ok_or_else(wrong_size)?)
        })
    }

    fn save_block(&mut self, pages: &[Page], saved: &mut Vec<u8>) -> Result<()> {
        let mut size = 0;
        for (page, bytes) in self.places(pages) {
            self.gpu.copy(self.block.address() + size as u64, page, bytes)?;
            size += bytes;
        }
        if size > 0 {
            self.gpu.download(&mut self.on_host[..size], self.block.address())?;
            saved.extend(&self.on_host[..size]);
        }
        Ok(())
    }

    fn restore_block(&mut self, pages: &[Page], saved: &[u8]) -> Result<()> {
        if saved.is_empty() {
            return Ok(());
        }
        // The last block may still be on its way.
        self.gpu.wait()?;
        self.on_host[..saved.len()].copy_from_slice(saved);
        self.gpu.upload(self.block.address(), &self.on_host, saved.len())?;
        let mut from = self.block.address();
        for (page, bytes) in self.places(pages) {
            self.gpu.copy(page, from, bytes)?;
            from += bytes as u64;
        }
        Ok(())
    }

    /// Moves one layer at a time, so that it never holds two caches. A layer keeps its first `kept` pages.
    pub fn resize(&mut self, pages: usize, kept: usize) -> Result<()> {
        for (buffer, page_bytes) in self.layers.values_mut().filter(|(it, each)| it.bytes() != pages * each) {
            let resized = Buffer::new(self.gpu.context, pages * *page_bytes, PURPOSE)?;
            self.gpu.copy(resized.address(), buffer.address(), kept * *page_bytes)?;
            *buffer = resized;
        }
        Ok(())
    }

    /// Each page of each layer, and its bytes.
    fn places<'a>(&'a self, pages: &'a [Page]) -> impl Iterator<Item = (Address, usize)> + 'a {
        self.layers.values().flat_map(move |(buffer, bytes)| {
            pages.iter().map(move |&page| (buffer.address() + u64::from(page) * *bytes as u64, *bytes))
        })
    }
}

pub fn wrong_size() -> EngineError {
    EngineError::Invalid("a saved block has the wrong size".into())
}
