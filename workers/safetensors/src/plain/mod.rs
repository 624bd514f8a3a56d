//! The decoder on candle's own operations: for the CPU, and for a GPU where the fused kernels cannot be used.
//!
//! Each sequence has a cache of its own, and attention takes the sequences one by one.

mod arena;
mod attention;
mod cache;
mod delta;
mod experts;
mod kernel;
mod linear;
mod packed;
mod rotary;
mod step;
mod tower;

use candle_core::{DType, Device, Tensor};
use drover_decoder::{Caches, Decoder};
use drover_folder::{Kept, WeightSource};
use drover_runtime::{Batch, Block, Limits, SeqId};
use drover_shared::folder::Family;
use rayon::ThreadPool;

use self::attention::Causal;
use self::cache::Cached;
pub use self::linear::Candle;
use self::step::Step;
use crate::Target;
use crate::error::Result;

pub struct Plain {
    decoder: Decoder<Candle>,
    /// One for each stage.
    devices: Vec<(Device, Causal)>,
    pub caches: Caches<Cached>,
    pub dtype: DType,
    /// The last step's rows, end to end.
    logits: Vec<f32>,
    vocabulary: usize,
    /// Steps run inside this pool, so that candle's parallel loops use it too.
    pub pool: ThreadPool,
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
        Ok(Self {
            decoder,
            devices: target.devices.iter().map(device).collect::<Result<_>>()?,
            caches: Caches::new(Kept::within(family, limits), target.dtype.size_in_bytes(), limits.sequences),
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
        self.caches.advance(batch);
        Ok(())
    }

    pub fn logits(&self, row: usize) -> &[f32] {
        &self.logits[row * self.vocabulary..][..self.vocabulary]
    }

    pub fn restore(&mut self, block: &Block, bytes: &[u8]) -> Result<()> {
        let make = self.maker();
        self.caches.restore(block, bytes, make)
    }

    pub fn restore_state(&mut self, seq: SeqId, bytes: &[u8]) -> Result<()> {
        let make = self.maker();
        self.caches.restore_state(seq, bytes, make)
    }

    /// Recurrent state stays on the host, at 32 bits.
    fn maker(&self) -> impl Fn(usize, &[u8], [usize; 3]) -> Result<Cached> + use<> {
        let stages = self.decoder.stages.iter().zip(&self.devices);
        let layers =
            stages.flat_map(|(stage, (device, _))| stage.range.clone().map(move |layer| (layer, device)));
        let place = |(layer, device): (usize, &Device)| match self.caches.is_recurrent(layer) {
            true => (DType::F32, Device::Cpu),
            false => (self.dtype, device.clone()),
        };
        let places: Vec<_> = layers.map(place).collect();
        move |layer, bytes, shape| {
            Ok(Cached(Tensor::from_raw_buffer(bytes, places[layer].0, &shape, &places[layer].1)?))
        }
    }
}

/// Through the host, which works between any two GPUs.
fn transfer(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    if tensor.device().same_device(device) {
        return Ok(tensor.clone());
    }
    Ok(tensor.to_device(&Device::Cpu)?.to_device(device)?)
}
