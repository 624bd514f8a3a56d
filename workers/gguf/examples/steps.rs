//! Times steps by their shape and the length of their context.

use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use drover_runtime::{Batch, Engine, LoadRequest, Token};
use drover_worker_gguf::Gguf;

/// Sequences in a step, and tokens of each.
const SHAPES: [(usize, usize); 5] = [(1, 1), (1, 2), (8, 1), (1, 32), (1, 128)];

const CHUNK: usize = 128;

#[derive(Parser)]
struct Arguments {
    /// A GGUF file.
    model: String,
    /// The tokens that the sequences share.
    #[arg(long, value_delimiter = ',', default_value = "128,1024")]
    contexts: Vec<usize>,
    #[arg(long, default_value_t = 3)]
    tries: usize,
    #[arg(long, default_value_t = num_cpus::get_physical().min(num_cpus::get()) as u32)]
    threads: u32,
    /// Uses llama.cpp's own kernels, with or without flash attention.
    #[arg(long)]
    flash_attention: Option<bool>,
}

fn main() -> Result<()> {
    let Arguments { model: path, contexts, tries, threads, flash_attention } = Arguments::parse();
    let load =
        LoadRequest { path, context: 8192, parallel: 8, threads, flash_attention, ..LoadRequest::default() };
    let mut engine = Gguf::load(&load)?.engine;
    println!("Best milliseconds for (sequences, tokens of each) of {SHAPES:?}");
    let mut context = 0;
    for wanted_context in contexts {
        while context < wanted_context {
            step(&mut engine, 0..1, context, CHUNK)?;
            context += CHUNK;
        }
        print!("context {context:>4}:");
        for (sequences, tokens) in SHAPES {
            let mut best = f64::INFINITY;
            for _ in 0..tries {
                (1..sequences).try_for_each(|seq| engine.fork(0, seq, context))?;
                best = best.min(step(&mut engine, 0..sequences, context, tokens)?);
                (1..sequences).for_each(|seq| engine.free(seq));
                engine.truncate(0, context)?;
            }
            print!("{best:>8.1}");
        }
        println!();
    }
    Ok(())
}

/// Chunks of a few tokens are taken for draft tokens, which all need logits.
fn step(engine: &mut Gguf, sequences: std::ops::Range<usize>, position: usize, len: usize) -> Result<f64> {
    let (mut batch, tokens) = (Batch::default(), Vec::from_iter(100..100 + len as Token));
    for seq in sequences {
        batch.push(seq, position, &tokens, if len <= 16 { len } else { 1 });
    }
    let started = Instant::now();
    engine.step(&batch)?;
    Ok(started.elapsed().as_secs_f64() * 1000.0)
}
