//! Prints the tokens per second at which candle-transformers' Llama decodes one stream on the CPU.
//!
//! Usage: stock-llama FOLDER DTYPE

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use candle_core::{D, DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};

/// As in the request that Drover is timed on.
const PROMPT_TOKENS: u32 = 40;
const OUTPUT_TOKENS: u32 = 32;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (folder, dtype) =
        arguments.next().zip(arguments.next()).context("usage: stock-llama FOLDER DTYPE")?;
    let (folder, dtype, device) = (PathBuf::from(folder), dtype.parse::<DType>()?, Device::Cpu);
    let config: LlamaConfig = serde_json::from_slice(&fs::read(folder.join("config.json"))?)?;
    let config = config.into_config(false);
    let weights = fs::read(folder.join("model.safetensors"))?;
    let model = Llama::load(VarBuilder::from_buffered_safetensors(weights, dtype, &device)?, &config)?;
    let mut cache = Cache::new(true, dtype, &config, &device)?;

    let mut step = |tokens: &[u32], position: u32| -> Result<u32> {
        let logits =
            model.forward(&Tensor::new(tokens, &device)?.unsqueeze(0)?, position as usize, &mut cache)?;
        Ok(logits.squeeze(0)?.argmax(D::Minus1)?.to_scalar()?)
    };
    let mut token = step(&(100..100 + PROMPT_TOKENS).collect::<Vec<_>>(), 0)?;
    let started = Instant::now();
    for index in 0..OUTPUT_TOKENS - 1 {
        token = step(&[token], PROMPT_TOKENS + index)?;
    }
    println!("{}", f64::from(OUTPUT_TOKENS - 1) / started.elapsed().as_secs_f64());
    Ok(())
}
