use std::sync::Arc;

use drover_decoder::{Caches, Decoder, Scaler, Tower};
use drover_folder::{Folder, Kept, Sizes};
use drover_runtime::{
    Batch, Block, Encoded, Engine, EngineError, LoadRequest, Loaded, Mask, Pixels, Plan, Probe, SeqId,
    Tokenizer, process_overhead,
};
use drover_shared::folder::Quantization;
use mlx_rs::{Array, Device, Dtype, memory, transforms};

use crate::backend::{Cached, Loader, Step};
use crate::error::{Result, invalid};

const HAS_METAL: bool = cfg!(target_os = "macos");

/// Freed buffers that MLX may keep for reuse. Left alone, it keeps them until the machine's memory is full.
const SPARE_BYTES: usize = 256 << 20;

pub struct Mlx {
    decoder: Decoder<Loader>,
    tower: Option<Tower<Loader>>,
    caches: Caches<Cached>,
    dtype: Dtype,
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

    fn tokenizer(request: &LoadRequest) -> std::result::Result<Arc<dyn Tokenizer>, EngineError> {
        Ok(Folder::open(request)?.tokenizer()?)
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

    fn encode(&mut self, pixels: Pixels) -> std::result::Result<Encoded, EngineError> {
        Ok(self.tower.as_ref().ok_or_else(|| invalid("this model has no vision"))?.encode(pixels)?)
    }

    fn truncate(&mut self, seq: SeqId, len: usize) -> std::result::Result<(), EngineError> {
        self.caches.truncate(seq, len)?;
        Ok(self.settle(seq)?)
    }

    fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> std::result::Result<(), EngineError> {
        self.caches.fork(from, to, len)?;
        Ok(self.settle(to)?)
    }

    fn shortest_cut(&self, seq: SeqId) -> usize {
        self.caches.shortest_cut(seq)
    }

    fn save(&mut self, block: &Block) -> std::result::Result<Vec<u8>, EngineError> {
        Ok(self.caches.save(block)?)
    }

    fn restore(&mut self, block: &Block, bytes: &[u8]) -> std::result::Result<(), EngineError> {
        self.caches.restore(block, bytes, |_, bytes, shape| Cached::from_bytes(bytes, shape, self.dtype))?;
        Ok(self.settle(block.seq)?)
    }

    fn save_state(&mut self, seq: SeqId) -> std::result::Result<Vec<u8>, EngineError> {
        Ok(self.caches.save_state(seq)?)
    }

    fn restore_state(&mut self, seq: SeqId, bytes: &[u8]) -> std::result::Result<(), EngineError> {
        let layers = self.decoder.stages.iter().flat_map(|stage| stage.range.clone());
        let types: Vec<_> =
            layers.map(|it| if self.caches.is_recurrent(it) { Dtype::Float32 } else { self.dtype }).collect();
        Ok(self.caches.restore_state(seq, bytes, |layer, bytes, shape| {
            Cached::from_bytes(bytes, shape, types[layer])
        })?)
    }

    fn free(&mut self, seq: SeqId) {
        self.caches.free(seq);
    }
}

impl Mlx {
    /// Until a copy is evaluated, it holds all of its origin.
    fn settle(&self, seq: SeqId) -> Result<()> {
        Ok(transforms::eval(self.caches.stores(seq).map(|store| &store.0))?)
    }

    fn start(&mut self, batch: &Batch) -> Result<()> {
        let mut step = Step::new(batch, &mut self.caches, self.dtype);
        let mut residual = self.decoder.embed(&mut step)?;
        for stage in &self.decoder.stages {
            stage.forward(&mut step, &mut residual)?;
        }
        let logits =
            batch.output_rows().next().map(|_| self.decoder.logits(&mut step, &residual)).transpose()?;
        // The caches too, or each would drag the graph of every step that had no logits behind it.
        let written: Vec<Array> = batch
            .chunks
            .iter()
            .flat_map(|chunk| self.caches.stores(chunk.seq))
            .map(|it| it.0.clone())
            .collect();
        self.caches.advance(batch);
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
    // FP8 gains a scale and a bias for every 32.
    let factor = if sizes.model.config.quantization == Some(Quantization::Fp8) { 1.125 } else { 1.0 };
    let mut footprint =
        sizes.footprint(factor, if sizes.model.is_full_precision() { 4.0 } else { 2.0 }, HAS_METAL);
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
    let mut loader = Loader::new(&folder, on_gpu)?;
    let decoder = Decoder::load(&mut loader, &folder.family, &folder, folder.limits.context, &[1.0])?;
    let tower = Tower::load(loader, 0, &folder)?;
    memory::clear_cache()?;
    if on_gpu {
        // Keeps macOS from paging the weights out between requests. It refuses if they are most of its memory.
        if let Err(error) = memory::set_wired_limit(memory::active_memory()? + SPARE_BYTES) {
            tracing::warn!("the weights may be paged out: {}", error.what());
        }
    }
    let (dtype, vocabulary) = (loader.dtype, folder.config.vocabulary as usize);
    let number_bytes = if dtype == Dtype::Float32 { 4 } else { 2 };
    let caches =
        Caches::new(Kept::within(&folder.family, &folder.limits), number_bytes, folder.limits.sequences);
    let engine = Mlx { decoder, tower, caches, dtype, pending: None, logits: Vec::new(), vocabulary };
    let vision = Scaler::of(&folder, tokenizer.clone(), on_gpu);
    Ok(folder.loaded(engine, &format!("{dtype:?}"), tokenizer, vision))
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
