//! All that one GPU needs to run its layers, beside their weights. It is allocated while loading, so a step
//! allocates nothing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use drover_folder::Kept;
use drover_runtime::Limits;
use drover_shared::folder::Heads;

use crate::Result;
use crate::cache::PagedCache;
use crate::driver::{Address, Buffer, Gpu, Graph};
use crate::kernels::VECTOR;
use crate::states::States;
use crate::tiling::Tiling;

const SCRATCH: &str = "a step";

pub struct StageMemory {
    pub gpu: Rc<Gpu>,
    /// This GPU's copy of the step's inputs.
    pub inputs: Buffer,
    /// What a stage reads and adds to. It stays in one place, for the graphs and for copies between GPUs.
    pub residual: Rc<Buffer>,
    pub caches: PagedCache,
    pub windows: PagedCache,
    pub states: States,
    pub partials: Buffer,
    pub partial_lse: Buffer,
    /// By their rows.
    pub graphs: HashMap<usize, Graph>,
    scratch: RefCell<Vec<Rc<Buffer>>>,
    batch_tokens: usize,
}

/// A matrix of BF16 with a row for each token. Its memory returns to the stage when it is dropped.
pub struct Rows {
    pub buffer: Rc<Buffer>,
    pub count: usize,
    pub width: usize,
}

/// The numbers from one row to the next. cuBLAS is fastest when rows are aligned.
pub fn stride(width: usize) -> usize {
    width.next_multiple_of(VECTOR)
}

impl Rows {
    pub fn address(&self) -> Address {
        self.buffer.address()
    }

    pub fn stride(&self) -> usize {
        stride(self.width)
    }
}

impl StageMemory {
    pub fn new(
        gpu: Rc<Gpu>,
        layers: &[(usize, Kept)],
        window_pages: usize,
        tilings: &[Tiling],
        limits: &Limits,
        width: usize,
        input_bytes: usize,
    ) -> Result<Self> {
        let context = gpu.context;
        let partials = |numbers: fn(Heads) -> usize| {
            let most = tilings.iter().map(|tiling| tiling.most_partials() * numbers(tiling.heads)).max();
            Buffer::new(context, 4 * most.unwrap_or(0), SCRATCH)
        };
        let heads = |windows: bool| {
            layers.iter().filter_map(move |&(layer, kept)| match kept {
                Kept::Tokens(heads) if !windows => Some((layer, heads)),
                Kept::Window(heads, _) if windows => Some((layer, heads)),
                _ => None,
            })
        };
        Ok(Self {
            inputs: Buffer::new(context, input_bytes, SCRATCH)?,
            residual: Rc::new(Buffer::new(context, limits.batch_tokens * width * 2, SCRATCH)?),
            partials: partials(|heads| heads.queries * heads.width)?,
            partial_lse: partials(|heads| heads.queries)?,
            caches: PagedCache::new(gpu.clone(), heads(false), limits.pages())?,
            windows: PagedCache::new(gpu.clone(), heads(true), window_pages)?,
            states: States::new(gpu.clone(), layers.iter().copied(), limits.sequences)?,
            graphs: HashMap::new(),
            scratch: RefCell::default(),
            batch_tokens: limits.batch_tokens,
            gpu,
        })
    }

    /// An unused buffer with `row_bytes` for each token of the largest step.
    ///
    /// Every step takes and drops the same buffers in the same order, so only the warm-up allocates.
    pub fn scratch(&self, row_bytes: usize) -> Result<Rc<Buffer>> {
        self.scratch_of(row_bytes * self.batch_tokens)
    }

    pub fn scratch_of(&self, bytes: usize) -> Result<Rc<Buffer>> {
        let mut scratch = self.scratch.borrow_mut();
        if let Some(unused) = scratch.iter().find(|it| it.bytes() == bytes && Rc::strong_count(it) == 1) {
            return Ok(unused.clone());
        }
        let buffer = Rc::new(Buffer::new(self.gpu.context, bytes, SCRATCH)?);
        scratch.push(buffer.clone());
        Ok(buffer)
    }
}
