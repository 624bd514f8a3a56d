//! A reranker's head, which turns the first token's state into a score.

use candle_core::{DType, Device, Tensor};
use candle_nn::{Linear, Module};
use drover_shared::folder::{Classifier, Model};

use super::layer::Loader;
use crate::error::{Result, invalid};

pub struct Head {
    dense: Linear,
    output: Linear,
    sigmoid: bool,
}

impl Head {
    pub fn load(model: &Model, Classifier { sigmoid }: Classifier) -> Result<Self> {
        let loader = Loader { model, prefix: "", device: &Device::Cpu, dtype: DType::F32 };
        // The same two layers have other names in BERT than in RoBERTa and its kin.
        let (dense, output) = match model.config.architecture.as_str() {
            "bert" => ("bert.pooler.dense", "classifier"),
            _ => ("classifier.dense", "classifier.out_proj"),
        };
        let labels = loader.find(&format!("{output}.weight")).and_then(|it| it.shape.first().copied());
        if let Some(labels) = labels.filter(|&labels| labels != 1) {
            return Err(invalid(format!(
                "this is a classifier with {labels} labels; use a reranker, which gives one score"
            )));
        }
        let width = model.config.width as usize;
        Ok(Self {
            dense: loader.linear(dense, width, width)?,
            output: loader.linear(output, 1, width)?,
            sigmoid,
        })
    }

    /// A vector of one value.
    pub fn score(&self, state: &[f32]) -> candle_core::Result<Vec<f32>> {
        let state = Tensor::new(state, &Device::Cpu)?.unsqueeze(0)?;
        let logit = self.output.forward(&self.dense.forward(&state)?.tanh()?)?.squeeze(0)?;
        if self.sigmoid { candle_nn::ops::sigmoid(&logit)? } else { logit }.to_vec1()
    }
}
