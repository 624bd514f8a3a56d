use drover_decoder::Decoder;
use drover_folder::{Folder, Sizes};
use drover_runtime::{
    Batch, Block, Engine, EngineError, LoadRequest, Loaded, Mask, Plan, Probe, SeqId, process_overhead,
};
use mlx_rs::{Array, Device, memory, transforms};

use crate::backend::{Cache, Loader, Step};
use crate::error::{Result, invalid};

const HAS_METAL: bool = cfg!(target_os = "macos");

/// Freed buffers that MLX may keep for reuse. Left alone, it keeps them until the machine's memory is full.
const SPARE_BYTES: usize = 256 << 20;

pub struct Mlx {
    decoder: Decoder<Loader>,
    /// By sequence.
    caches: Vec<Cache>,
    layers: usize,
    /// The submitted step's logits, if it has any, and then the caches that it writes.
    pending: Option<(Option<Array>, Vec<Array>)>,
    /// The last step's rows, end to end.
    logits: Vec<f32>,
    vocabulary: usize,
}

impl Engine for Mlx {
    const BACKEND: &'static str = "mlx";

    fn probe(architecture: Option<&str>) -> Probe {
        Probe {
            accelerator: HAS_METAL.then_some("metal"),
            problem: None,
            unsupported: architecture.and_then(drover_folder::unsupported),
        }
    }

    fn plan(request: &LoadRequest) -> std::result::Result<Plan, EngineError> {
        Ok(plan(request)?)
    }

    fn load(request: &LoadRequest) -> std::result::Result<Loaded<Self>, EngineError> {
        Ok(load(request)?)
    }

    fn submit(&mut self, batch: &Batch) -> std::result::Result<(), EngineError> {
        Ok(self.start(batch)?)
    }

    fn collect(&mut self, _: &[Option<Mask>]) -> std::result::Result<(), EngineError> {
        Ok(self.finish()?)
    }

    fn logits(&mut self, row: usize) -> std::result::Result<&[f32], EngineError> {
        Ok(&self.logits[row * self.vocabulary..][..self.vocabulary])
    }

    fn truncate(&mut self, seq: SeqId, len: usize) -> std::result::Result<(), EngineError> {
        Ok(self.caches[seq].truncate(len as i32)?)
    }

    fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> std::result::Result<(), EngineError> {
        self.caches[to] = self.caches[from].fork(len as i32)?;
        Ok(())
    }

    fn save(&mut self, block: &Block) -> std::result::Result<Vec<u8>, EngineError> {
        Ok(self.caches[block.seq].save(block.position as i32, block.len as i32)?)
    }

    fn restore(&mut self, block: &Block, bytes: &[u8]) -> std::result::Result<(), EngineError> {
        let heads =
            self.decoder.stages.iter().flat_map(|stage| stage.attention()).map(|attention| attention.heads);
        let shapes: Vec<_> =
            heads.map(|it| [1, it.keys, block.len, it.width].map(|size| size as i32)).collect();
        Ok(self.caches[block.seq].restore(block.position as i32, &shapes, bytes)?)
    }

    fn free(&mut self, seq: SeqId) {
        self.caches[seq] = Cache::new(self.layers);
    }
}

impl Mlx {
    fn start(&mut self, batch: &Batch) -> Result<()> {
        let mut step = Step::new(batch, &mut self.caches);
        let mut residual = self.decoder.embed(&mut step)?;
        for stage in &self.decoder.stages {
            stage.forward(&mut step, &mut residual)?;
        }
        let logits =
            batch.output_rows().next().map(|_| self.decoder.logits(&mut step, &residual)).transpose()?;
        // The caches too, or each would drag the graph of every step that had no logits behind it.
        let written: Vec<Array> =
            batch.chunks.iter().flat_map(|chunk| self.caches[chunk.seq].arrays()).cloned().collect();
        transforms::async_eval(logits.iter().chain(&written))?;
        self.pending = Some((logits, written));
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let (logits, written) = self.pending.take().unwrap_or_default();
        transforms::eval(logits.iter().chain(&written))?;
        self.logits = logits.map(|logits| logits.to_vec_exact()).transpose()?.unwrap_or_default();
        Ok(())
    }
}

/// The GPU's memory is the system's, so it is the same on both.
fn plan(request: &LoadRequest) -> Result<Plan> {
    let sizes = Sizes::read(request)?;
    let mut footprint = sizes.footprint(1.0, if sizes.model.is_full_precision() { 4.0 } else { 2.0 });
    footprint.scratch += process_overhead(sizes.model.config.vocabulary as usize);
    Ok(Plan { on_cpu: footprint.clone(), on_gpu: footprint, ..Plan::default() })
}

fn load(request: &LoadRequest) -> Result<Loaded<Mlx>> {
    let on_gpu = request.gpus > 0;
    if on_gpu && !HAS_METAL {
        return Err(invalid(
            "the MLX worker uses a GPU only on Apple silicon; use a GGUF build of the model, \
             or set `devices = []` to use the CPU",
        ));
    }
    #[cfg(target_os = "macos")]
    use_packaged_kernels()?;
    let folder = Folder::open(request)?;
    let tokenizer = folder.tokenizer()?;
    Device::set_default(&if on_gpu { Device::gpu() } else { Device::cpu() });
    memory::set_cache_limit(SPARE_BYTES)?;
    let decoder = Decoder::load(
        &mut Loader::new(&folder, on_gpu)?,
        &folder.family,
        &folder,
        folder.limits.context,
        &[1.0],
    )?;
    memory::clear_cache()?;
    if on_gpu {
        // Keeps macOS from paging the weights out between requests. It refuses if they are most of its memory.
        if let Err(error) = memory::set_wired_limit(memory::active_memory()? + SPARE_BYTES) {
            tracing::warn!("the weights may be paged out: {}", error.what());
        }
    }
    let layers = folder.family.layers.len();
    let caches = (0..folder.limits.sequences).map(|_| Cache::new(layers)).collect();
    let vocabulary = folder.config.vocabulary as usize;
    Ok(folder.loaded(
        Mlx { decoder, caches, layers, pending: None, logits: Vec::new(), vocabulary },
        "",
        tokenizer,
    ))
}

/// Otherwise MLX looks in the home folder of whoever built it.
#[cfg(target_os = "macos")]
fn use_packaged_kernels() -> Result<()> {
    let kernels = std::env::current_exe().unwrap_or_default().with_file_name("../lib/drover/mlx.metallib");
    if kernels.is_file() {
        mlx_rs::metal::set_metallib_path(kernels.to_string_lossy())?;
    }
    Ok(())
}
