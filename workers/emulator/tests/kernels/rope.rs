use drover_cuda::kernels::{PAGE_TOKENS, RopeWrite};

use crate::{Bench, UNTOUCHED, cache_index, rms_norm, rounded};

const HEADS: usize = 3;
const KEY_HEADS: usize = 2;
const ALL_HEADS: usize = HEADS + 2 * KEY_HEADS;
const MAGNITUDE: f64 = 1.25;

/// Each token's position and slot. One is padding.
const TOKENS: [(u32, i32); 5] = [(0, 37), (1, 0), (9, -1), (4097, 15), (16_000_001, 47)];

#[test]
fn heads_are_normalized_and_rotated_and_reach_their_slots() {
    let Some(mut bench) = Bench::new() else { return };
    for (width, pairs, has_norms) in
        [(8, 3, false), (64, 32, false), (96, 36, true), (128, 64, true), (256, 128, true), (512, 64, false)]
    {
        let values = bench.numbers(TOKENS.len() * ALL_HEADS * width, 2.0);
        let norms = [(); 3].map(|()| bench.numbers(width, 2.0));
        let has_value_norm = width == 256;
        let radians: Vec<f64> = (0..pairs).map(|pair| 1e6f64.powf(-(pair as f64) / pairs as f64)).collect();
        let cached_numbers = 3 * 2 * KEY_HEADS * PAGE_TOKENS * width;
        let (qkv, cache) = (bench.put_bf16(&values), bench.poisoned(2 * cached_numbers));
        RopeWrite {
            qkv,
            cache,
            query_norm: if has_norms { bench.put_f32(&norms[0]) } else { 0 },
            key_norm: if has_norms { bench.put_f32(&norms[1]) } else { 0 },
            value_norm: if has_value_norm { bench.put_f32(&norms[2]) } else { 0 },
            axes: bench.put(&Vec::from_iter((0..pairs as u32).map(|pair| pair % 3))),
            frequencies: bench.put(&Vec::from_iter(radians.iter().copied().map(RopeWrite::frequency))),
            positions: bench.put(&TOKENS.map(|(position, _)| [position, position + 5, position + 10, 0])),
            slots: bench.put(&TOKENS.map(|(_, slot)| slot)),
            heads: HEADS as i32,
            key_heads: KEY_HEADS as i32,
            head_width: width as i32,
            pairs: pairs as i32,
            epsilon: 0.03125,
            magnitude: MAGNITUDE as f32,
        }
        .launch(&bench.gpu, TOKENS.len())
        .unwrap();

        let mut in_place: Vec<_> = values.iter().map(|&value| (value, 0.0)).collect();
        let mut cached = vec![UNTOUCHED; cached_numbers];
        for (index, stored) in values.chunks(width).enumerate() {
            let ((position, slot), head) = (TOKENS[index / ALL_HEADS], index % ALL_HEADS);
            let Ok(slot) = usize::try_from(slot) else { continue };
            let (is_query, is_value) = (head < HEADS, head >= HEADS + KEY_HEADS);
            let mut row = match has_norms && (!is_value || has_value_norm) {
                true => rms_norm(stored, &norms[usize::from(!is_query) + usize::from(is_value)], 0.03125),
                false => stored.to_vec(),
            };
            for pair in (0..pairs).filter(|_| !is_value) {
                let (sine, cosine) = (radians[pair] * f64::from(position + pair as u32 % 3 * 5)).sin_cos();
                let (a, b) = (row[pair] * MAGNITUDE, row[pairs + pair] * MAGNITUDE);
                (row[pair], row[pairs + pair]) = (a * cosine - b * sine, b * cosine + a * sine);
            }
            let place = match is_query {
                true => &mut in_place[index * width..],
                false => {
                    &mut cached[cache_index(slot, is_value, (head - HEADS) % KEY_HEADS, KEY_HEADS, width)..]
                }
            };
            place.iter_mut().zip(row).for_each(|(place, value)| *place = rounded(value));
        }
        bench.check_bf16(&format!("queries of {width}"), qkv, &in_place);
        bench.check_bf16(&format!("a cache of {width}"), cache, &cached);
    }
}
