use bytemuck::Zeroable;
use drover_cuda::kernels::{Attention, AttentionKernel, MergeSplits, PAGE_TOKENS};
use drover_cuda::tiling::{Tiles, Tiling};
use drover_runtime::{Batch, ImageRows};
use drover_shared::folder::Heads;
use fastrand::Rng;

use crate::{Bench, ROUNDING, UNTOUCHED, cache_index, dot};

/// Rows past the batch's own, as in a graph.
const PADDING: usize = 2;

fn tiling(heads: Heads, resident_blocks: usize) -> Tiling {
    Tiling::new(heads, AttentionKernel::for_heads(heads).unwrap(), resident_blocks)
}

/// Each sequence's cached and new tokens. Returns whether any keys were split.
fn check(
    bench: &mut Bench,
    heads: Heads,
    (has_sinks, looks_ahead): (bool, bool),
    resident_blocks: usize,
    sequences: &[(usize, usize)],
) -> bool {
    let Heads { queries, keys, width, window } = heads;
    let mut batch = Batch::default();
    sequences.iter().for_each(|&(past, new)| batch.push(0, past, &vec![0; new], 0));
    let (embeddings, positions) = Default::default();
    batch.image = Some(ImageRows { embeddings, positions, next_position: 0, is_bidirectional: looks_ahead });
    let page_counts = sequences.iter().map(|(past, new)| (past + new).div_ceil(PAGE_TOKENS));
    // Page 0 is nobody's, and holds NaN.
    let mut pages: Vec<u32> = (1..=page_counts.clone().sum::<usize>() as u32).collect();
    bench.random.shuffle(&mut pages);

    let (rows, scale) = (batch.tokens.len() + PADDING, 6.0 / (width as f64).sqrt());
    let (sinks, mut qkv) = (bench.numbers(queries, 4.0), Vec::new());
    let mut cache = vec![f64::NAN; (pages.len() + 1) * 2 * keys * PAGE_TOKENS * width];
    let (mut expected, mut tables) = (Vec::new(), &pages[..]);
    for (&(past, new), page_count) in sequences.iter().zip(page_counts) {
        let table = tables.split_off(..page_count).unwrap();
        let at = |position: usize, is_value, key_head| {
            let slot = table[position / PAGE_TOKENS] as usize * PAGE_TOKENS + position % PAGE_TOKENS;
            let start = cache_index(slot, is_value, key_head, keys, width);
            start..start + width
        };
        let last = |position| if looks_ahead { past + new - 1 } else { position };
        let seen =
            |position: usize| (position + 1).saturating_sub(window.unwrap_or(usize::MAX))..=last(position);
        // What no token sees stays NaN.
        for position in *seen(past).start()..past + new {
            for part in 0..2 * keys {
                cache[at(position, part >= keys, part % keys)].copy_from_slice(&bench.numbers(width, 1.0));
            }
        }
        for position in past..past + new {
            for (head, sink) in sinks.iter().enumerate() {
                let (query, key_head) = (bench.numbers(width, 1.0), head / (queries / keys));
                let weight = |key| (scale * dot(&query, &cache[at(key, false, key_head)])).exp();
                let weights: Vec<f64> = seen(position).map(weight).collect();
                let total = weights.iter().sum::<f64>() + if has_sinks { sink.exp() } else { 0.0 };
                let mut sums = vec![(0.0, 0.0); width];
                for (key, weight) in seen(position).zip(weights) {
                    for (sum, value) in sums.iter_mut().zip(&cache[at(key, true, key_head)]) {
                        *sum = (sum.0 + weight / total * value, sum.1 + weight / total * value.abs());
                    }
                }
                // Each weight is rounded, and then the sum.
                expected
                    .extend(sums.into_iter().map(|(sum, size)| (sum, (size + sum.abs()) * ROUNDING + 1e-6)));
                qkv.extend(query);
            }
            qkv.extend(vec![f64::NAN; 2 * keys * width]);
        }
    }
    expected.resize(rows * queries * width, UNTOUCHED);

    let (mut tiling, mut divided) = (tiling(heads, resident_blocks), Tiles::default());
    tiling.may_look_ahead = true;
    tiling.divide(&batch, &mut divided);
    let Tiles { mut tiles, mut split_tokens } = divided;
    let partial_rows = split_tokens.iter().map(|token| token.splits as usize).sum::<usize>();
    tiles.resize(tiles.len() + PADDING, Zeroable::zeroed());
    split_tokens.resize(split_tokens.len() + PADDING, Zeroable::zeroed());
    let out = bench.poisoned(2 * expected.len());
    let (partials, partial_lse) =
        (bench.poisoned(4 * partial_rows * queries * width), bench.poisoned(4 * partial_rows * queries));
    Attention {
        out,
        partials,
        partial_lse,
        qkv: bench.put_bf16(&qkv),
        cache: bench.put_bf16(&cache),
        sinks: if has_sinks { bench.put_f32(&sinks) } else { 0 },
        tiles: bench.put(&tiles),
        page_tables: bench.put(&pages),
        table_stride: 1,
        row_heads: (queries + 2 * keys) as i32,
        heads: queries as i32,
        key_heads: keys as i32,
        head_width: width as i32,
        window: tiling.window() as i32,
        scale: scale as f32,
    }
    .launch(&bench.gpu, tiling.kernel, tiles.len())
    .unwrap();
    let tokens = bench.put(&split_tokens);
    MergeSplits { out, partials, partial_lse, tokens, heads: queries as i32, head_width: width as i32 }
        .launch(&bench.gpu, split_tokens.len())
        .unwrap();
    bench.check_bf16(
        &format!("{heads:?}, sinks {has_sinks}, {resident_blocks}, {sequences:?}"),
        out,
        &expected,
    );
    partial_rows > 0
}

/// Decoding, drafts, and chunks of prompts, in any order.
fn ragged(random: &mut Rng, count: usize) -> Vec<(usize, usize)> {
    let mut sequences = vec![(random.usize(260..400), 1), (0, random.usize(20..45))];
    for _ in 2..count {
        let past = [0, 15, 16, 63, 64, random.usize(..200), random.usize(250..330)][random.usize(..7)];
        sequences.push((past, [1, 1, random.usize(2..6), random.usize(10..25)][random.usize(..4)]));
    }
    random.shuffle(&mut sequences);
    sequences
}

fn check_width(width: usize) {
    let Some(mut bench) = Bench::new() else { return };
    let mut splits = 0;
    for (queries, keys, window, has_sinks, resident_blocks) in [
        (4, 1, None, false, 396),
        (2, 2, None, true, 3),
        (7, 1, Some(37), false, 396),
        (6, 2, Some(280), true, 396),
        (2, 1, Some(1), false, 24),
    ] {
        let sequences = ragged(&mut bench.random, 5);
        let heads = Heads { queries, keys, width, window };
        splits += usize::from(check(&mut bench, heads, (has_sinks, false), resident_blocks, &sequences));
    }
    assert!((2..5).contains(&splits), "{splits} cases split their keys");
}

#[test]
fn heads_of_64() {
    check_width(64);
}

#[test]
fn heads_of_96() {
    check_width(96);
}

#[test]
fn heads_of_128() {
    check_width(128);
}

#[test]
fn heads_of_256() {
    check_width(256);
}

#[test]
fn heads_of_512() {
    check_width(512);
}

#[test]
fn other_heads_take_the_next_wider_kernel() {
    [8, 80, 120, 264].into_iter().for_each(check_width);
}

#[test]
fn a_long_context_takes_the_most_splits_and_a_long_prompt_many_tiles() {
    let Some(mut bench) = Bench::new() else { return };
    let heads = Heads { queries: 4, keys: 1, width: 128, window: None };
    assert!(check(&mut bench, heads, (true, false), 396, &[(5000, 1), (1300, 3)]));
    assert!(check(&mut bench, heads, (false, false), 396, &[(200, 150)]));
    assert!(!check(&mut bench, Heads { queries: 64, width: 64, ..heads }, (false, false), 1, &[(70, 3)]));
}

#[test]
fn an_images_tokens_see_each_other() {
    let Some(mut bench) = Bench::new() else { return };
    for (window, resident_blocks) in [(None, 396), (Some(37), 3)] {
        let heads = Heads { queries: 4, keys: 2, width: 64, window };
        check(&mut bench, heads, (false, true), resident_blocks, &[(250, 90)]);
    }
}

#[test]
fn any_step_fits_the_bounds_that_graphs_and_buffers_are_made_for() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..3000 {
        let (keys, window) = (random.usize(1..9), random.bool().then(|| random.usize(1..5000)));
        let heads =
            Heads { queries: keys * random.usize(1..17), keys, width: 8 * random.usize(1..65), window };
        let (tiling, mut batch) = (tiling(heads, random.usize(1..800)), Batch::default());
        let (most_new, most_past) = (1 << random.usize(..8), 1 << random.usize(..18));
        for _ in 0..random.usize(1..=1 << random.clone().usize(..7)) {
            batch.push(0, random.usize(..most_past), &vec![0; random.usize(1..=most_new)], 0);
        }
        let mut divided = Tiles::default();
        tiling.divide(&batch, &mut divided);
        let (tokens, Tiles { tiles, split_tokens }) = (batch.tokens.len(), divided);
        assert!(
            tiles.len() <= tiling.most_tiles(tokens)
                && tiling.most_tiles(tokens) <= tiling.most_tiles(tokens + 1)
        );
        assert!(split_tokens.len() <= tokens);
        let split = tiles.iter().filter(|tile| tile.splits > 1);
        assert!(
            split.map(|tile| (tile.partial + tile.tokens) as usize).all(|end| end <= tiling.most_partials())
        );
        assert_eq!(
            tiles.iter().filter(|tile| tile.split == 0).map(|tile| tile.tokens as usize).sum::<usize>(),
            tokens
        );
    }
}
