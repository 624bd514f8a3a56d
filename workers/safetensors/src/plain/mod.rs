//! The decoder on candle's own operations: for the CPU, and for a GPU where the fused kernels cannot be used.
//!
//! Each sequence has a cache of its own, and attention takes the sequences one by one.

mod arena;
mod attention;
mod cache;
mod experts;
mod kernel;
mod linear;
mod packed;
mod rotary;
mod step;

use candle_core::{DType, Device, Tensor};
use drover_decoder::Decoder;
use drover_folder::WeightSource;
use drover_runtime::{Batch, Block, Limits, SeqId};
use drover_shared::folder::Family;
use rayon::ThreadPool;

use self::attention::Causal;
use self::cache::Cache;
use self::linear::Candle;
use self::step::Step;
use crate::Target;
use crate::error::{Result, invalid};

pub struct Plain {
    decoder: Decoder<Candle>,
    /// One for each stage.
    devices: Vec<(Device, Causal)>,
    /// By sequence.
    caches: Vec<Cache>,
    layers: usize,
    pub dtype: DType,
    /// The last step's rows, end to end.
    logits: Vec<f32>,
    vocabulary: usize,
    /// Steps run inside this pool, so that candle's parallel loops use it too.
    pool: ThreadPool,
}

impl Plain {
    pub fn load(
        family: &Family,
        source: &(impl WeightSource + Sync),
        limits: &Limits,
        target: &Target,
        pool: ThreadPool,
    ) -> Result<Self> {
        let mut backend = Candle(target.clone());
        let decoder =
            pool.install(|| Decoder::load(&mut backend, family, source, limits.context, &target.shares()))?;
        let device = |(device, _): &(Device, f32)| Ok((device.clone(), Causal::new(target.dtype, device)?));
        let layers = family.layers.len();
        Ok(Self {
            decoder,
            devices: target.devices.iter().map(device).collect::<Result<_>>()?,
            caches: (0..limits.sequences).map(|_| Cache::new(layers)).collect(),
            layers,
            dtype: target.dtype,
            logits: Vec::new(),
            vocabulary: family.vocabulary,
            pool,
        })
    }

    pub fn step(&mut self, batch: &Batch) -> Result<()> {
        let Self { decoder, devices, caches, .. } = self;
        self.logits = self.pool.install(|| -> Result<_> {
            let Some((_, causal)) = devices.last() else { return Ok(Vec::new()) };
            let mut residual = decoder.embed(&mut Step::new(batch, caches, causal))?;
            for (stage, (device, causal)) in decoder.stages.iter().zip(devices.iter()) {
                residual = transfer(&residual, device)?;
                stage.forward(&mut Step::new(batch, caches, causal), &mut residual)?;
            }
            if batch.output_rows().next().is_none() {
                return Ok(Vec::new());
            }
            decoder.logits(&mut Step::new(batch, caches, causal), &residual)
        })?;
        Ok(())
    }

    pub fn logits(&self, row: usize) -> &[f32] {
        &self.logits[row * self.vocabulary..][..self.vocabulary]
    }

    pub fn truncate(&mut self, seq: SeqId, len: usize) -> Result<()> {
        Ok(self.caches[seq].truncate(len)?)
    }

    pub fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<()> {
        self.caches[to] = self.caches[from].fork(len)?;
        Ok(())
    }

    pub fn save(&self, block: &Block) -> Result<Vec<u8>> {
        Ok(self.caches[block.seq].save(block.position, block.len)?)
    }

    pub fn restore(&mut self, block: &Block, mut bytes: &[u8]) -> Result<()> {
        let mut parts = Vec::new();
        for (stage, (device, _)) in self.decoder.stages.iter().zip(&self.devices) {
            for attention in stage.attention() {
                let shape = [2 * attention.heads.keys, block.len, attention.heads.width];
                let part = bytes.split_off(..shape.iter().product::<usize>() * self.dtype.size_in_bytes());
                parts.push((
                    attention.layer,
                    part.ok_or_else(|| invalid("a saved block is too short"))?,
                    shape,
                    device,
                ));
            }
        }
        for (layer, part, shape, device) in parts {
            self.caches[block.seq].restore(layer, block.position, part, shape, self.dtype, device)?;
        }
        Ok(())
    }

    pub fn free(&mut self, seq: SeqId) {
        self.caches[seq] = Cache::new(self.layers);
    }
}

/// Through the host, which works between any two GPUs.
fn transfer(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    if tensor.device().same_device(device) {
        return Ok(tensor.clone());
    }
    Ok(tensor.to_device(&Device::Cpu)?.to_device(device)?)
}
