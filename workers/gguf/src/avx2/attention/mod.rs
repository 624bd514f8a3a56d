//! Softmax attention in one pass over the cache, a tile of cells at a time.
//!
//! All sequences share one pool of cells. ggml's kernel for small batches walks the whole pool once for each head of
//! each token, so every idle prefix slows every step. This one skips hidden cells by the run, and reads a key once for
//! the heads that share it.

mod loops;
#[cfg(test)]
mod tests;

use std::cell::RefCell;

pub use self::loops::STRIP;
use self::loops::{Picked, Scores, TILE};
use super::lanes::{Half, LANES, Rows, to_single};

/// Rows that go through a tile together.
const BLOCK: usize = 96;

/// The mask's value for a cell that a token may not see: minus infinity.
pub const HIDDEN: Half = 0xFC00;

impl Rows<'_, Half> {
    fn pick<'a>(&'a self, tile: usize, head: usize, cells: &'a [u8]) -> Picked<'a> {
        Picked {
            data: &self.data[tile * self.stride + head * self.head_stride..],
            stride: self.stride,
            cells,
        }
    }
}

pub struct Attention<'a> {
    /// By token.
    pub queries: Rows<'a, f32>,
    /// By cell.
    pub keys: Rows<'a, Half>,
    pub values: Rows<'a, Half>,
    /// By token, what to add to each cell's score.
    pub mask: Rows<'a, Half>,
    pub tokens: usize,
    pub heads: usize,
    /// Query heads that share a head of keys and values.
    pub group: usize,
    pub scale: f32,
}

/// One row's softmax so far. Its weights, and the sums of values that go with it, are relative to `highest`.
#[derive(Clone, Copy)]
struct Softmax {
    highest: f32,
    total: f32,
}

thread_local! {
    static SUMS: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

impl Attention<'_> {
    /// Emits this thread's share of the rows, each with its token and head.
    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn solve(&self, thread: usize, threads: usize, mut emit: impl FnMut(usize, usize, &[f32])) {
        let (rows, width) = (self.tokens * self.heads, self.values.width);
        let (start, end) = (rows * thread / threads, rows * (thread + 1) / threads);
        let mut buffer = SUMS.take();
        buffer.resize(BLOCK * width, 0.0);
        for first in (start..end).step_by(BLOCK) {
            let count = BLOCK.min(end - first);
            let sums = &mut buffer[..count * width];
            sums.fill(0.0);
            let mut softmax = [Softmax { highest: f32::MIN, total: 0.0 }; BLOCK];
            for tile in (0..self.mask.width).step_by(TILE) {
                self.tile(tile, first, &mut softmax[..count], sums);
            }
            for ((row, sums), Softmax { total, .. }) in (first..).zip(sums.chunks_mut(width)).zip(softmax) {
                let factor = if total == 0.0 { 0.0 } else { total.recip() };
                sums.iter_mut().for_each(|sum| *sum *= factor);
                let (token, head) = self.locate(row);
                emit(token, head, sums);
            }
        }
        SUMS.set(buffer);
    }

    /// A row's token and head. Rows that read the same keys are numbered together.
    fn locate(&self, row: usize) -> (usize, usize) {
        let (outer, member) = (row / self.group, row % self.group);
        (outer % self.tokens, outer / self.tokens * self.group + member)
    }

    /// Adds the cells from `tile` on to the rows from `first` on.
    #[target_feature(enable = "avx2,fma,f16c")]
    fn tile(&self, tile: usize, first: usize, softmax: &mut [Softmax], sums: &mut [f32]) {
        let (mut cells, mut scores, mut done) = ([0; TILE], [[0.0; TILE]; 3], 0);
        while done < softmax.len() {
            let (token, head) = self.locate(first + done);
            let left = (self.group - head % self.group).min(softmax.len() - done);
            let count = if left == 4 { 2 } else { left.min(3) };
            let mask = &self.mask.row(token, 0)[tile..];
            let mask = &mask[..mask.len().min(TILE)];
            let seen = visible(mask, &mut cells);
            if seen > 0 {
                // A tile that is wholly visible has most likely been read for the rows before.
                if done == 0 || seen < mask.len() {
                    for rows in [&self.keys, &self.values] {
                        loops::prefetch(rows.pick(tile, head / self.group, &cells[..seen]), rows.width);
                    }
                }
                let part =
                    Part { token, head, tile, mask, cells: &cells[..seen.next_multiple_of(LANES)], seen };
                let (softmax, sums) = (&mut softmax[done..], &mut sums[done * self.values.width..]);
                match count {
                    1 => self.attend::<1>(&part, &mut scores, softmax, sums),
                    2 => self.attend::<2>(&part, &mut scores, softmax, sums),
                    _ => self.attend::<3>(&part, &mut scores, softmax, sums),
                }
            }
            done += count;
        }
    }

    /// The sums of three heads at once fill AVX2's registers.
    #[target_feature(enable = "avx2,fma,f16c")]
    fn attend<const HEADS: usize>(
        &self,
        &Part { token, head, tile, mask, cells, seen }: &Part,
        scores: &mut Scores,
        softmax: &mut [Softmax],
        sums: &mut [f32],
    ) {
        let shared = head / self.group;
        let queries = std::array::from_fn(|index| self.queries.row(token, head + index));
        loops::products::<HEADS>(queries, self.keys.pick(tile, shared, cells), self.scale, scores);
        if mask.iter().fold(false, |any, &bias| any | (bias != 0) & (bias != HIDDEN)) {
            for (at, &cell) in cells.iter().enumerate() {
                let bias = to_single(mask[usize::from(cell)]);
                scores.iter_mut().for_each(|scores| scores[at] += bias);
            }
        }
        let mut fades = [0.0; HEADS];
        for ((scores, softmax), fade) in scores.iter_mut().zip(softmax).zip(&mut fades) {
            let scores = &mut scores[..cells.len()];
            scores[seen..].fill(f32::NEG_INFINITY);
            let highest = loops::highest(scores, softmax.highest);
            *fade = (softmax.highest - highest).exp();
            *softmax =
                Softmax { highest, total: softmax.total * *fade + loops::exponentiate(scores, highest) };
        }
        let values = self.values.pick(tile, shared, &cells[..seen]);
        loops::accumulate::<HEADS>(&mut sums[..HEADS * self.values.width], fades, scores, values);
    }
}

/// What some heads of one token see of a tile.
struct Part<'a> {
    token: usize,
    head: usize,
    tile: usize,
    mask: &'a [Half],
    /// The first `seen` are visible, and the rest repeat one to fill a vector.
    cells: &'a [u8],
    seen: usize,
}

/// Lists a tile's visible cells, and counts them.
#[inline(always)]
fn visible(mask: &[Half], cells: &mut [u8; TILE]) -> usize {
    const RUN: usize = 32;
    let mut seen = 0;
    for (start, run) in (0..).step_by(RUN).zip(mask.chunks(RUN)) {
        match run.iter().map(|&bias| u16::from(bias != HIDDEN)).sum::<u16>().into() {
            0 => {}
            RUN => {
                cells[seen..seen + RUN]
                    .iter_mut()
                    .zip(0..)
                    .for_each(|(cell, at): (_, u8)| *cell = start as u8 + at);
                seen += RUN;
            }
            _ => {
                for (cell, &bias) in (start..).zip(run) {
                    cells[seen] = cell as u8;
                    seen += usize::from(bias != HIDDEN);
                }
            }
        }
    }
    let filler = cells[0];
    cells[seen..seen.next_multiple_of(LANES)].fill(filler);
    seen
}
