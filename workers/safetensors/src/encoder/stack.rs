//! The embeddings and the layers above them.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{LayerNorm, Module};
use drover_runtime::EmbedderInput;
use drover_shared::folder::Model;

use super::layer::{Layer, Loader};
use crate::Target;
use crate::error::{self, invalid};

const WORDS: &str = "embeddings.word_embeddings.weight";
const TYPES: &str = "embeddings.token_type_embeddings.weight";

/// MPNet sorts the distances between tokens into this many buckets, half for each direction.
const BUCKETS: usize = 32;

pub struct Stack {
    words: Tensor,
    positions: Tensor,
    /// One for each segment of a pair, or one for both.
    types: Option<Tensor>,
    first_position: u32,
    norm: LayerNorm,
    /// MPNet's addition to every layer's scores, as `[heads, BUCKETS]`.
    distance_bias: Option<Tensor>,
    layers: Vec<Layer>,
}

impl Stack {
    pub fn load(model: &Model, first_position: u32, target: &Target) -> error::Result<Self> {
        let config = &model.config;
        if config.heads == 0 || !config.width.is_multiple_of(config.heads) {
            let reason = format!("{} heads cannot share a width of {}", config.heads, config.width);
            return Err(invalid(format!("config.json describes no workable model: {reason}; correct it")));
        }
        // A checkpoint with a head for some task keeps the encoder under a name, such as `bert.`.
        let prefix = model.weights.tensors.keys().find_map(|name| name.strip_suffix(WORDS)).unwrap_or("");
        let on = |device| Loader { model, prefix, device, dtype: target.dtype };
        let mut layers = Vec::new();
        let shares = target.shares();
        for ((device, _), indices) in
            target.devices.iter().zip(drover_decoder::spread(&shares, config.layers.len()))
        {
            for index in indices {
                layers.push(Layer::load(&on(device), index)?);
            }
        }

        let loader = on(target.devices.last().map_or(&Device::Cpu, |(device, _)| device));
        let width = config.width as usize;
        let table = [config.trained_context as usize, width];
        let positions = loader.tensor("embeddings.position_embeddings.weight", &table)?;
        let types = loader.find(TYPES).and_then(|types| types.shape.first());
        let types = types.map(|&count| loader.tensor(TYPES, &[count, width])).transpose()?;
        let mut distance_bias = None;
        if config.architecture == "mpnet" {
            let bias =
                loader.tensor("encoder.relative_attention_bias.weight", &[BUCKETS, config.heads as usize]);
            distance_bias = Some(bias?.t()?.contiguous()?);
        }
        let words = loader.tensor(WORDS, &[config.vocabulary as usize, width])?;
        Ok(Self {
            words,
            positions,
            types,
            first_position,
            norm: loader.norm("embeddings.LayerNorm")?,
            distance_bias,
            layers,
        })
    }

    /// The last layer's state for each token of each input, or `None` once nobody waits for it.
    pub fn forward(
        &self,
        inputs: &[&EmbedderInput],
        still_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<Vec<f32>>>> {
        let lengths: Vec<usize> = inputs.iter().map(|input| input.tokens.len()).collect();
        let positions: Vec<u32> = lengths.iter().flat_map(|&len| (self.first_position..).take(len)).collect();
        let rows =
            |table: &Tensor, indices: &[u32]| table.index_select(&Tensor::new(indices, table.device())?, 0);
        let tokens: Vec<u32> = inputs.iter().flat_map(|input| &input.tokens).copied().collect();
        let mut embedded = (rows(&self.words, &tokens)? + rows(&self.positions, &positions)?)?;
        if let Some(table) = &self.types {
            let has_second = table.dim(0)? > 1;
            let types = inputs.iter().flat_map(|input| {
                (0..input.tokens.len()).map(move |at| u32::from(has_second && at >= input.second_segment))
            });
            embedded = (embedded + rows(table, &types.collect::<Vec<_>>())?)?;
        }
        let mut states = self.norm.forward(&embedded)?;
        let biases: Vec<_> = lengths.iter().map(|&length| self.bias(length)).collect::<Result<_>>()?;
        for layer in &self.layers {
            if !still_wanted() {
                return Ok(None);
            }
            states = layer.forward(&states, &lengths, &biases)?;
        }
        states.to_dtype(DType::F32)?.to_vec2().map(Some)
    }

    /// `[heads, length, length]`.
    fn bias(&self, length: usize) -> Result<Option<Tensor>> {
        let Some(table) = &self.distance_bias else { return Ok(None) };
        let buckets = (0..length).flat_map(|query| (0..length).map(move |key| bucket(query, key)));
        let buckets = Tensor::from_iter(buckets, table.device())?;
        table.index_select(&buckets, 1)?.reshape(((), length, length)).map(Some)
    }
}

/// Distances below 8 have a bucket each. From there to 128, two buckets cover each doubling.
fn bucket(query: usize, key: usize) -> u32 {
    let half = BUCKETS as u32 / 2;
    let distance = query.abs_diff(key).min(128) as u32;
    let rank = if distance < 8 { distance } else { (2 + distance.pow(2).ilog2()).min(half - 1) };
    if key > query { half + rank } else { rank }
}
