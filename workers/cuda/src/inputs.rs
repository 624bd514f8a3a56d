//! Describes a batch to the kernels, as one array of words that goes to each GPU in one copy.
//!
//! A graph reads its inputs from fixed addresses. So for a graph every section is padded to a size that depends only
//! on the graph's rows, and the page tables, whose size has no such bound, come last.

use bytemuck::Pod;
use drover_runtime::{Batch, Limits, Page};

use crate::driver::{Address, Buffer, Context, Gpu, Pinned};
use crate::kernels::{AttentionTile, PAGE_TOKENS, Run, SplitToken};
use crate::tiling::{Tiles, Tiling};
use crate::{EngineError, Result};

/// The slot of a row that only fills a graph up.
const PADDING: u32 = u32::MAX;

/// Sections start at multiples of this many words, as the kernels' structs require.
const ALIGNMENT: usize = 4;

pub struct Inputs {
    words: Pinned<u32>,
    used: usize,
    tilings: Vec<Tiling>,
    tiles: Tiles,
}

/// Where each part of the inputs is.
pub struct Layout {
    /// The batch's tokens and any padding.
    pub rows: usize,
    pub outputs: usize,
    pub tokens: Section,
    pub positions: Section,
    pub slots: Section,
    /// The same, in the layers that keep only a window.
    pub window_slots: Section,
    pub runs: Section,
    pub token_runs: Section,
    pub output_rows: Section,
    pub attention: Vec<AttentionLayout>,
    /// Where windows have pages of their own, each entry is followed by the window's.
    pub page_tables: Section,
    pub table_stride: usize,
}

pub struct AttentionLayout {
    pub tiling: Tiling,
    pub tiles: Section,
    pub split_tokens: Section,
}

#[derive(Clone, Copy)]
pub struct Section {
    offset: usize,
    pub len: usize,
}

impl Section {
    pub fn of(self, inputs: &Buffer) -> Address {
        inputs.address() + 4 * self.offset as u64
    }
}

impl Inputs {
    pub fn new(context: Context, tilings: Vec<Tiling>, limits: &Limits) -> Result<Self> {
        let rows = limits.batch_tokens;
        let attention = |tiling: &Tiling| {
            (tiling.most_tiles(rows) * size_of::<AttentionTile>() + rows * size_of::<SplitToken>()) / 4
        };
        let tables = 2 * limits.sequences * limits.context.div_ceil(PAGE_TOKENS);
        let words =
            13 * (rows + ALIGNMENT) + tilings.iter().map(attention).sum::<usize>() + tables + ALIGNMENT;
        Ok(Self { words: Pinned::zeroed(context, words)?, used: 0, tilings, tiles: Tiles::default() })
    }

    pub fn bytes(&self) -> usize {
        4 * self.words.len()
    }

    /// With `padded`, for a graph of that many rows.
    pub fn write(
        &mut self,
        batch: &Batch,
        window_tables: Option<&[Page]>,
        padded: Option<usize>,
    ) -> Result<Layout> {
        let rows = padded.unwrap_or(batch.tokens.len());
        let mut writer = Writer { words: &mut self.words, used: 0 };
        let tokens = writer.section(batch.ids(), rows, 0)?;
        let positions = writer.structs(&batch.positions(), Some(rows))?;
        let mut slots_in = |tables| writer.section(slots(batch, tables)?.into_iter(), rows, PADDING);
        let slots = slots_in(&batch.page_tables)?;
        let window_slots = window_tables.map_or(Ok(slots), slots_in)?;
        let runs = batch.chunks.iter().map(|chunk| {
            let [first_token, tokens, seq, position] =
                [chunk.offset, chunk.len, chunk.seq, chunk.position].map(|it| it as u32);
            Run { first_token, tokens, seq, position }
        });
        let runs = writer.structs(&Vec::from_iter(runs), padded)?;
        let token_runs =
            (0..).zip(&batch.chunks).flat_map(|(run, chunk)| std::iter::repeat_n(run, chunk.len));
        let token_runs = writer.section(token_runs, rows, PADDING)?;
        let output_rows = writer.section(batch.output_rows(), rows, 0)?;
        let mut attention = Vec::new();
        for &tiling in &self.tilings {
            tiling.divide(batch, &mut self.tiles);
            attention.push(AttentionLayout {
                tiling,
                tiles: writer.structs(&self.tiles.tiles, padded.map(|rows| tiling.most_tiles(rows)))?,
                split_tokens: writer.structs(&self.tiles.split_tokens, padded)?,
            });
        }
        let table_stride = 1 + usize::from(window_tables.is_some());
        let entries = batch.page_tables.iter().enumerate();
        let entries =
            entries.flat_map(|(at, &page)| std::iter::once(page).chain(window_tables.map(|it| it[at])));
        let page_tables = writer.section(entries, table_stride * batch.page_tables.len(), 0)?;
        self.used = writer.used;
        let outputs = batch.chunks.iter().map(|chunk| chunk.outputs).sum();
        Ok(Layout {
            rows,
            outputs,
            tokens,
            positions,
            slots,
            window_slots,
            runs,
            token_runs,
            output_rows,
            attention,
            page_tables,
            table_stride,
        })
    }

    pub fn upload(&self, gpu: &Gpu, to: &Buffer) -> Result<()> {
        gpu.upload(to.address(), &self.words, self.used)
    }
}

/// Where in the cache each token goes.
fn slots(batch: &Batch, mut tables: &[Page]) -> Result<Vec<u32>> {
    let mut slots = Vec::with_capacity(batch.tokens.len());
    for chunk in &batch.chunks {
        let end = chunk.position + chunk.len;
        let table = tables.split_off(..end.div_ceil(PAGE_TOKENS));
        let table = table.ok_or_else(|| EngineError::Failed("a step lacks its page tables".into()))?;
        let slot =
            |position| table[position / PAGE_TOKENS] * PAGE_TOKENS as u32 + (position % PAGE_TOKENS) as u32;
        slots.extend((chunk.position..end).map(slot));
    }
    Ok(slots)
}

struct Writer<'a> {
    words: &'a mut [u32],
    used: usize,
}

impl Writer<'_> {
    fn section(
        &mut self,
        mut values: impl Iterator<Item = u32>,
        len: usize,
        padding: u32,
    ) -> Result<Section> {
        let too_large = || EngineError::Failed("a step is larger than the engine's limits".into());
        let offset = self.used;
        let words = self.words.get_mut(offset..offset + len).ok_or_else(too_large)?;
        words.fill_with(|| values.next().unwrap_or(padding));
        self.used += len.next_multiple_of(ALIGNMENT);
        values.next().map_or(Ok(Section { offset, len }), |_| Err(too_large()))
    }

    /// Zeros are the padding of every struct.
    fn structs<T: Pod>(&mut self, values: &[T], padded: Option<usize>) -> Result<Section> {
        let len = padded.unwrap_or(values.len());
        let words = bytemuck::cast_slice(values).iter().copied();
        Ok(Section { len, ..self.section(words, len * size_of::<T>() / 4, 0)? })
    }
}
