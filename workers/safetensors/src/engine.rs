use std::marker::PhantomData;

use drover_cuda::Fused;
use drover_folder::Folder;
use drover_runtime::{
    Batch, Block, Candidates, Engine, EngineError, Limits, LoadRequest, Loaded, LoadedEmbedder, Mask, Plan,
    Probe, SeqId,
};

use crate::plain::Plain;
use crate::{Nvidia, Platform, Target, encoder, load, self_check};

type Result<T> = std::result::Result<T, EngineError>;

pub type Safetensors = SafetensorsOn<Nvidia>;

pub struct SafetensorsOn<P>(Path, PhantomData<P>);

pub(crate) enum Path {
    Plain(Box<Plain>),
    /// Its cache is the runtime's pages, so it has nothing to do for a cut or a fork.
    Fused(Box<Fused>),
}

impl<P> From<Path> for SafetensorsOn<P> {
    fn from(path: Path) -> Self {
        Self(path, PhantomData)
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
        match &mut self.0 {
            Path::Plain(plain) => Ok(plain.step(batch)?),
            Path::Fused(fused) => fused.submit(batch),
        }
    }

    fn collect(&mut self, masks: &[Option<Mask>]) -> Result<()> {
        match &mut self.0 {
            Path::Plain(_) => Ok(()),
            Path::Fused(fused) => fused.collect(masks),
        }
    }

    fn candidates(&self, row: usize) -> Option<Candidates<'_>> {
        match &self.0 {
            Path::Plain(_) => None,
            Path::Fused(fused) => fused.candidates(row),
        }
    }

    fn logits(&mut self, row: usize) -> Result<&[f32]> {
        match &mut self.0 {
            Path::Plain(plain) => Ok(plain.logits(row)),
            Path::Fused(fused) => fused.logits(row),
        }
    }

    fn truncate(&mut self, seq: SeqId, len: usize) -> Result<()> {
        match &mut self.0 {
            Path::Plain(plain) => Ok(plain.truncate(seq, len)?),
            Path::Fused(_) => Ok(()),
        }
    }

    fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<()> {
        match &mut self.0 {
            Path::Plain(plain) => Ok(plain.fork(from, to, len)?),
            Path::Fused(_) => Ok(()),
        }
    }

    fn save(&mut self, block: &Block) -> Result<Vec<u8>> {
        match &mut self.0 {
            Path::Plain(plain) => Ok(plain.save(block)?),
            Path::Fused(fused) => fused.save(block.pages),
        }
    }

    fn restore(&mut self, block: &Block, bytes: &[u8]) -> Result<()> {
        match &mut self.0 {
            Path::Plain(plain) => Ok(plain.restore(block, bytes)?),
            Path::Fused(fused) => fused.restore(block.pages, bytes),
        }
    }

    fn grow(&mut self, limits: &Limits) -> Result<()> {
        match &mut self.0 {
            Path::Plain(_) => Ok(()),
            Path::Fused(fused) => fused.grow(limits),
        }
    }

    fn free(&mut self, seq: SeqId) {
        if let Path::Plain(plain) = &mut self.0 {
            plain.free(seq);
        }
    }
}
