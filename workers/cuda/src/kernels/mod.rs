//! Each kernel's arguments and launch shape. The structs mirror those in `kernels/*.cuh`, which document the fields.

mod attention;
mod candidates;
mod delta;
mod experts;
mod rows;
mod weights;

use std::ffi::CStr;

use drover_shared::folder::Activation;

pub use self::attention::*;
pub use self::candidates::*;
pub use self::delta::*;
pub use self::experts::*;
pub use self::rows::*;
pub use self::weights::*;
use crate::Result;
use crate::driver::{Context, Gpu, Launch};

/// Tokens in a page of the cache.
pub const PAGE_TOKENS: usize = 16;

/// Kernels read eight numbers at a time, so every width is a multiple of this.
pub const VECTOR: usize = 8;

const WARP: usize = 32;

impl Gpu {
    /// `image` is these kernels, compiled.
    pub fn with_kernels(context: Context, image: &[u8]) -> Result<Self> {
        Self::new(context, image, all())
    }
}

/// Every kernel, with its dynamic shared memory.
fn all() -> impl Iterator<Item = (&'static CStr, usize)> {
    let simple = [
        c"add_bias",
        c"add_norm",
        c"cap_logits",
        c"delta_convolve",
        c"delta_keep",
        c"delta_recur",
        c"dequantize",
        c"expert_product_few",
        c"gate",
        c"gather",
        c"group_choices",
        c"list_candidates",
        c"merge_splits",
        c"mix_experts",
        c"multiply",
        c"rope_write",
        c"route",
        c"summarize_logits",
    ];
    let attention = ATTENTION_KERNELS.iter().map(|kernel| (kernel.name, kernel.shared_bytes()));
    simple
        .into_iter()
        .map(|name| (name, 0))
        .chain(attention)
        .chain([(c"expert_product_many", MANY_SHARED_BYTES)])
}

/// `enum Activation`.
pub fn activation_code(activation: Option<Activation>) -> i32 {
    match activation {
        None => 0,
        Some(Activation::Silu) => 1,
        Some(Activation::Gelu) => 2,
        Some(Activation::Sigmoid) => 3,
        Some(Activation::ClampedSwiglu) => 4,
    }
}

/// A thread to every eight numbers of every row.
fn over_rows(kernel: &'static CStr, rows: usize, width: i32) -> Launch {
    let vectors = width as usize / VECTOR;
    let threads = vectors.next_multiple_of(WARP).min(256);
    Launch { kernel, grid: [rows, vectors.div_ceil(threads)], threads, shared_bytes: 0 }
}
