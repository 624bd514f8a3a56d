use std::marker::PhantomData;
use std::sync::Arc;

use drover_cuda::Fused;
use drover_decoder::Tower;
use drover_folder::Folder;
use drover_runtime::{
    Batch, Block, Candidates, Encoded, Engine, EngineError, Limits, LoadRequest, Loaded, LoadedEmbedder,
    Mask, Pixels, Plan, Probe, SeqId, Tokenizer,
};

use crate::plain::{Candle, Plain};
use crate::{Nvidia, Platform, Target, encoder, load, self_check};

type Result<T> = std::result::Result<T, EngineError>;

pub type Safetensors = SafetensorsOn<Nvidia>;

pub struct SafetensorsOn<P> {
    path: Path,
    /// On candle's operations, on either path.
    tower: Option<Tower<Candle>>,
    platform: PhantomData<P>,
}

pub(crate) enum Path {
    Plain(Box<Plain>),
    Fused(Box<Fused>),
}

impl<P> SafetensorsOn<P> {
    pub(crate) fn new(path: Path, tower: Option<Tower<Candle>>) -> Self {
        Self { path, tower, platform: PhantomData }
    }
}

impl Safetensors {
    /// Loads onto `target` on the plain path, whatever devices the request named.
    pub fn load_on(folder: Folder, target: &Target) -> Result<Loaded<Self>> {
        load::on_target(folder, target)
    }
}

impl<P: Platform> Engine for SafetensorsOn<P> {
    const BACKEND: &'static str = "safetensors";

    fn probe(architecture: Option<&str>) -> Probe {
        Probe {
            accelerator: (P::KERNELS.is_some() || crate::cuda_build().is_some()).then_some("cuda"),
            problem: None,
            unsupported: architecture
                .filter(|name| !encoder::runs(name))
                .and_then(drover_folder::unsupported),
        }
    }

    fn tokenizer(request: &LoadRequest) -> Result<Arc<dyn Tokenizer>> {
        Ok(Folder::open(request)?.tokenizer()?)
    }

    fn plan(request: &LoadRequest) -> Result<Plan> {
        Ok(crate::plan::plan(request)?)
    }

    fn self_check() -> Option<Result<()>> {
        P::KERNELS.map(self_check::of_this_machine)
    }

    fn load(request: &LoadRequest) -> Result<Loaded<Self>> {
        load::as_requested::<P>(request)
    }

    fn load_embedder(request: &LoadRequest) -> Result<LoadedEmbedder> {
        load::tell_candle(request.threads.max(1) as usize);
        encoder::load(request, &Target::of::<P>(request)?)
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        match &mut self.path {
            Path::Plain(plain) => Ok(plain.step(batch)?),
            Path::Fused(fused) => fused.submit(batch),
        }
    }

    fn collect(&mut self, masks: &[Option<Mask>]) -> Result<()> {
        match &mut self.path {
            Path::Plain(_) => Ok(()),
            Path::Fused(fused) => fused.collect(masks),
        }
    }

    fn candidates(&self, row: usize) -> Option<Candidates<'_>> {
        match &self.path {
            Path::Plain(_) => None,
            Path::Fused(fused) => fused.candidates(row),
        }
    }

    fn logits(&mut self, row: usize) -> Result<&[f32]> {
        match &mut self.path {
            Path::Plain(plain) => Ok(plain.logits(row)),
            Path::Fused(fused) => fused.logits(row),
        }
    }

    fn encode(&mut self, pixels: Pixels) -> Result<Encoded> {
        let tower =
            self.tower.as_ref().ok_or_else(|| EngineError::Failed("this model has no vision".into()))?;
        match &self.path {
            Path::Plain(plain) => Ok(plain.pool.install(|| tower.encode(pixels))?),
            Path::Fused(_) => Ok(tower.encode(pixels)?),
        }
    }

    fn truncate(&mut self, seq: SeqId, len: usize) -> Result<()> {
        match &mut self.path {
            Path::Plain(plain) => plain.caches.truncate(seq, len)?,
            Path::Fused(fused) => fused.truncate(seq, len),
        }
        Ok(())
    }

    fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<()> {
        match &mut self.path {
            Path::Plain(plain) => Ok(plain.caches.fork(from, to, len)?),
            Path::Fused(fused) => fused.fork(from, to, len),
        }
    }

    fn shortest_cut(&self, seq: SeqId) -> usize {
        match &self.path {
            Path::Plain(plain) => plain.caches.shortest_cut(seq),
            Path::Fused(fused) => fused.shortest_cut(seq),
        }
    }

    fn save(&mut self, block: &Block) -> Result<Vec<u8>> {
        match &mut self.path {
            Path::Plain(plain) => Ok(plain.caches.save(block)?),
            Path::Fused(fused) => fused.save(block.pages),
        }
    }

    fn save_state(&mut self, seq: SeqId) -> Result<Vec<u8>> {
        match &mut self.path {
            Path::Plain(plain) => Ok(plain.caches.save_state(seq)?),
            Path::Fused(fused) => fused.save_state(seq),
        }
    }

    fn restore_state(&mut self, seq: SeqId, bytes: &[u8]) -> Result<()> {
        match &mut self.path {
            Path::Plain(plain) => Ok(plain.restore_state(seq, bytes)?),
            Path::Fused(fused) => fused.restore_state(seq, bytes),
        }
    }

    fn restore(&mut self, block: &Block, bytes: &[u8]) -> Result<()> {
        match &mut self.path {
            Path::Plain(plain) => Ok(plain.restore(block, bytes)?),
            Path::Fused(fused) => fused.restore(block, bytes),
        }
    }

    fn grow(&mut self, limits: &Limits) -> Result<()> {
        match &mut self.path {
            Path::Plain(_) => Ok(()),
            Path::Fused(fused) => fused.grow(limits),
        }
    }

    fn free(&mut self, seq: SeqId) {
        match &mut self.path {
            Path::Plain(plain) => plain.caches.free(seq),
            Path::Fused(fused) => fused.truncate(seq, 0),
        }
    }
}
