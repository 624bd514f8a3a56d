//! Divides a step's attention among thread blocks.
//!
//! The host knows every sequence's length, so it writes a list of tiles for each step and the kernel only reads it.
//! A graph's launch shape then depends on nothing but its number of tokens: the list is padded to that shape's bound.

use drover_runtime::Batch;
use drover_shared::folder::Heads;

use crate::kernels::{Attention, AttentionKernel, AttentionTile, MAX_SPLITS, PAGE_TOKENS, SplitToken};

/// A shorter split would spend more on its partial result than it saves.
const MIN_SPLIT_KEYS: usize = 128;

/// With many tiles, one wave of blocks would leave much of the GPU idle while the longest finishes.
const WAVES: usize = 4;

/// For the layers whose attention has one shape.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub heads: Heads,
    pub kernel: AttentionKernel,
    /// In a bidirectional step, a token sees those after it.
    pub may_look_ahead: bool,
    tile_tokens: usize,
    /// The tiles that the GPU works on at once.
    wave: usize,
}

#[derive(Default)]
pub struct Tiles {
    pub tiles: Vec<AttentionTile>,
    pub split_tokens: Vec<SplitToken>,
}

impl Tiling {
    pub fn new(heads: Heads, kernel: AttentionKernel, resident_blocks: usize) -> Self {
        let tile_tokens = kernel.rows / (heads.queries / heads.keys);
        let wave = (resident_blocks / heads.keys).max(1);
        Self { heads, kernel, may_look_ahead: false, tile_tokens, wave }
    }

    pub fn window(&self) -> usize {
        self.heads.window.unwrap_or(usize::MAX).min(Attention::NO_WINDOW)
    }

    /// For any step of up to `tokens`.
    pub fn most_tiles(&self, tokens: usize) -> usize {
        (tokens + self.split_budget(tokens)).min(tokens * MAX_SPLITS)
    }

    /// The rows of partial results that any step may need.
    pub fn most_partials(&self) -> usize {
        self.split_budget(usize::MAX) * self.tile_tokens
    }

    pub fn divide(&self, batch: &Batch, Tiles { tiles, split_tokens }: &mut Tiles) {
        let whole = self.whole_tiles(batch);
        let all_keys: usize = whole.iter().map(|tile| self.keys(tile)).sum();
        let budget = self.split_budget(whole.len());
        tiles.clear();
        split_tokens.clear();
        let mut partial = 0;
        for tile in whole {
            // Each tile gets its share of the budget, rounded down.
            let keys = self.keys(&tile);
            let splits = (keys * budget / all_keys).min(keys / MIN_SPLIT_KEYS).clamp(1, MAX_SPLITS) as u32;
            let part =
                |split| AttentionTile { split, splits, partial: partial + split * tile.tokens, ..tile };
            tiles.extend((0..splits).map(part));
            if splits > 1 {
                split_tokens.extend((0..tile.tokens).map(|token| SplitToken {
                    token: tile.first_token + token,
                    splits,
                    partial: partial + token,
                    stride: tile.tokens,
                }));
                partial += splits * tile.tokens;
            }
        }
        // Blocks start in this order, and the longest should not be the last.
        tiles.sort_by_key(|tile| std::cmp::Reverse(self.keys(tile) / tile.splits as usize));
    }

    fn whole_tiles(&self, batch: &Batch) -> Vec<AttentionTile> {
        let (mut tiles, mut table) = (Vec::new(), 0);
        let looks_ahead = self.may_look_ahead && batch.is_bidirectional();
        for chunk in &batch.chunks {
            tiles.extend((0..chunk.len).step_by(self.tile_tokens).map(|start| AttentionTile {
                first_token: (chunk.offset + start) as u32,
                tokens: self.tile_tokens.min(chunk.len - start) as u32,
                position: (chunk.position + start) as u32,
                table: table as u32,
                split: 0,
                splits: 1,
                partial: 0,
                ahead: if looks_ahead { (chunk.position + chunk.len) as u32 } else { 0 },
            }));
            table += (chunk.position + chunk.len).div_ceil(PAGE_TOKENS);
        }
        tiles
    }

    /// How many keys some token of the tile sees.
    fn keys(&self, tile: &AttentionTile) -> usize {
        (tile.position as usize + 1).min(self.window())
            + tile.tokens.max(tile.ahead.saturating_sub(tile.position)) as usize
            - 1
    }

    /// How many splits a step of `tiles` may have in all. A few tiles divide one wave evenly enough.
    fn split_budget(&self, tiles: usize) -> usize {
        if tiles <= self.wave / WAVES { self.wave } else { self.wave * WAVES }
    }
}
