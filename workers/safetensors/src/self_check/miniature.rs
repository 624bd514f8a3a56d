//! A model of a few hundred kilobytes that needs the same kernels as a real one, with seeded weights.
//!
//! A real model's own weights would not do: they are slow to run on the CPU, and how far a fault would move their
//! logits is unknown.

use drover_shared::folder::{
    Bidirectional, Block, Delta, Experts, Family, FeedForward, Heads, Keys, Mixer, Shared,
};

const WIDTH: usize = 64;

/// Nearly all are chosen. Rounding may swap the last chosen for the first left out, and those two then weigh little.
const EXPERTS: Experts = Experts { count: 12, chosen: 11, width: 32, normalized: true, shared: None };

/// One of each kind of layer, with the real heads' width and grouping, and at least a layer for each GPU.
pub fn of(family: &Family, gpus: usize) -> Family {
    let mut kinds: Vec<Block> = Vec::new();
    for Block { mixer, feed_forward } in family.layers.iter().copied() {
        let mixer = match mixer {
            Mixer::Attention(heads, source) => {
                let keys = heads.keys.min(2);
                let (queries, window) = (heads.queries / heads.keys * keys, heads.window.map(|_| 40));
                let heads = Heads { queries, keys, window, ..heads };
                let owner =
                    kinds.iter().position(|it| matches!(it.mixer, Mixer::Attention(own, _) if own == heads));
                Mixer::Attention(
                    heads,
                    if let Keys::Of(_) = source { owner.map_or(Keys::Own, Keys::Of) } else { source },
                )
            }
            Mixer::Delta(it) => {
                Mixer::Delta(Delta { key_heads: 1, value_heads: it.value_heads / it.key_heads, ..it })
            }
        };
        let feed_forward = match feed_forward {
            FeedForward::Dense { .. } => FeedForward::Dense { width: 2 * WIDTH },
            FeedForward::Experts(Experts { normalized, shared, .. }) => {
                let shared = shared.map(|shared| match shared {
                    Shared::Gated { .. } => Shared::Gated { width: WIDTH },
                    Shared::Normed { .. } => Shared::Normed { width: WIDTH },
                });
                FeedForward::Experts(Experts { normalized, shared, ..EXPERTS })
            }
        };
        if !kinds.contains(&Block { mixer, feed_forward }) {
            kinds.push(Block { mixer, feed_forward });
        }
    }
    let head_width = family.heads().map(|heads| heads.width).max().unwrap_or(1);
    Family {
        vocabulary: 4100,
        width: WIDTH,
        layers: kinds.iter().copied().cycle().take(kinds.len().max(gpus)).collect(),
        per_layer_width: family.per_layer_width.map(|_| WIDTH / 2),
        // Scores that differ by a few units, so that it matters which keys a query attends to.
        attention_scale: 2.0 / (head_width as f64).sqrt(),
        ..family.clone()
    }
}

/// A family that reaches every kernel.
pub fn every_kind(head_width: usize) -> Family {
    let heads =
        |window| Mixer::Attention(Heads { queries: 4, keys: 2, width: head_width, window }, Keys::Own);
    let width = head_width.min(128);
    let delta =
        Mixer::Delta(Delta { key_heads: 1, value_heads: 1, key_width: width, value_width: 16, taps: 4 });
    let dense = FeedForward::Dense { width: WIDTH };
    let layers = [(heads(Some(1)), dense), (delta, dense), (heads(None), FeedForward::Experts(EXPERTS))];
    Family {
        query_key_norms: true,
        attention_sinks: true,
        logit_cap: Some(30.0),
        bidirectional_images: Bidirectional::InWindows,
        ..Family::plain(0, WIDTH, layers.map(|(mixer, feed_forward)| Block { mixer, feed_forward }).into())
    }
}
