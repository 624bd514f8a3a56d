//! One layer: attention in both directions, then a feed-forward block, each followed by its norm.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{Activation, LayerNorm, Linear, Module};
use drover_folder::mismatch;
use drover_shared::folder::{self, Model};

use crate::{error, source};

/// Queries scored at once, so that memory grows with an input's length and not with its square.
const QUERY_BLOCK: usize = 512;

/// The names of the query, key, value and output projections, and of the norm after them.
const BERT: [&str; 5] = ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"];
const MPNET: [&str; 5] = ["attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"];

pub struct Layer {
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    mix: Linear,
    mixed_norm: LayerNorm,
    up: Linear,
    activation: Activation,
    down: Linear,
    norm: LayerNorm,
}

impl Layer {
    pub fn load(loader: &Loader, index: usize) -> error::Result<Self> {
        let config = &loader.model.config;
        let (width, inner) = (config.width as usize, config.feed_forward_width as usize);
        let name = |module: &str| format!("encoder.layer.{index}.{module}");
        let [query, key, value, mix, mixed_norm] = if config.architecture == "mpnet" { MPNET } else { BERT }
            .map(|module| name(&format!("attention.{module}")));
        Ok(Self {
            activation: match config.activation.as_str() {
                "gelu" => Activation::Gelu,
                "gelu_new" | "gelu_pytorch_tanh" => Activation::NewGelu,
                "relu" => Activation::Relu,
                other => return Err(super::unsupported(&format!("the activation `{other}`"))),
            },
            heads: config.heads as usize,
            query: loader.linear(&query, width, width)?,
            key: loader.linear(&key, width, width)?,
            value: loader.linear(&value, width, width)?,
            mix: loader.linear(&mix, width, width)?,
            mixed_norm: loader.norm(&mixed_norm)?,
            up: loader.linear(&name("intermediate.dense"), inner, width)?,
            down: loader.linear(&name("output.dense"), width, inner)?,
            norm: loader.norm(&name("output.LayerNorm"))?,
        })
    }

    /// `states` is `[tokens, width]`, with inputs of these `lengths` end to end. Each may have a bias for its scores.
    pub fn forward(&self, states: &Tensor, lengths: &[usize], biases: &[Option<Tensor>]) -> Result<Tensor> {
        let states = states.to_device(self.query.weight().device())?;
        let (tokens, width) = states.dims2()?;
        let by_head =
            |linear: &Linear| linear.forward(&states)?.reshape((tokens, self.heads, ()))?.transpose(0, 1);
        let queries = (by_head(&self.query)? / ((width / self.heads) as f64).sqrt())?;
        let (keys, values) = (by_head(&self.key)?, by_head(&self.value)?);

        let (mut attended, mut start) = (Vec::new(), 0);
        for (&length, bias) in lengths.iter().zip(biases) {
            let keys = keys.narrow(1, start, length)?.contiguous()?.t()?;
            let values = values.narrow(1, start, length)?.contiguous()?;
            for offset in (0..length).step_by(QUERY_BLOCK) {
                let count = QUERY_BLOCK.min(length - offset);
                let mut scores = queries.narrow(1, start + offset, count)?.contiguous()?.matmul(&keys)?;
                if let Some(bias) = bias {
                    scores = (bias.narrow(1, offset, count)?.to_device(scores.device())? + scores)?;
                }
                let mixed = candle_nn::ops::softmax_last_dim(&scores)?.matmul(&values)?;
                attended.push(mixed.transpose(0, 1)?.reshape((count, width))?);
            }
            start += length;
        }
        let states = self.mixed_norm.forward(&(self.mix.forward(&Tensor::cat(&attended, 0)?)? + states)?)?;
        let inner = self.activation.forward(&self.up.forward(&states)?)?;
        self.norm.forward(&(self.down.forward(&inner)? + states)?)
    }
}

/// Reads an encoder's weights onto one device.
pub struct Loader<'a> {
    pub model: &'a Model,
    pub prefix: &'a str,
    pub device: &'a Device,
    pub dtype: DType,
}

impl Loader<'_> {
    pub fn find(&self, name: &str) -> Option<&folder::Tensor> {
        self.model.weights.tensors.get(&format!("{}{name}", self.prefix))
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> error::Result<Tensor> {
        let found = self.find(name).ok_or_else(|| mismatch(&format!("the model has no tensor `{name}`")))?;
        if found.shape != shape {
            return Err(mismatch(&format!("the tensor `{name}` is {:?}, not {shape:?}", found.shape)).into());
        }
        Ok(source::tensor(&found.clone().into())?.to_dtype(self.dtype)?.to_device(self.device)?)
    }

    pub fn norm(&self, module: &str) -> error::Result<LayerNorm> {
        // Checkpoints that came from TensorFlow keep its names.
        let is_old = self.find(&format!("{module}.gamma")).is_some();
        let [scale, shift] = if is_old { ["gamma", "beta"] } else { ["weight", "bias"] }
            .map(|part| self.tensor(&format!("{module}.{part}"), &[self.model.config.width as usize]));
        Ok(LayerNorm::new(scale?, shift?, self.model.config.norm_epsilon))
    }

    pub fn linear(&self, module: &str, outputs: usize, inputs: usize) -> error::Result<Linear> {
        let weight = self.tensor(&format!("{module}.weight"), &[outputs, inputs])?;
        Ok(Linear::new(weight, Some(self.tensor(&format!("{module}.bias"), &[outputs])?)))
    }
}
