//! Compares the ways to hold a model on the CPU, in tokens per second. Each figure is the best of a few tries.
//!
//! Usage: cargo run --release -p drover-worker-safetensors --example speed -- FOLDER [THREADS]

use std::error::Error;
use std::time::Instant;

use candle_core::DType;
use drover_folder::Folder;
use drover_runtime::{Batch, Engine, EngineError, LoadRequest};
use drover_worker_safetensors::{Safetensors, Target};

const PROMPT: usize = 128;
const TRIES: usize = 8;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("usage: speed FOLDER [THREADS]")?;
    let threads = arguments.next().map_or(Ok(1), |count| count.parse())?;
    let request = LoadRequest { path, threads, parallel: 8, ..LoadRequest::default() };
    let plain = |dtype| Target { dtype, packed: false, ..Target::cpu() };

    println!("{:<12}{:>10}{:>10}{:>12}{:>12}", "weights", "load (s)", "prefill", "1 stream", "8 streams");
    for (name, target) in
        [("packed", Target::cpu()), ("candle F32", plain(DType::F32)), ("candle F16", plain(DType::F16))]
    {
        let started = Instant::now();
        let mut engine = Safetensors::load_on(Folder::open(&request)?, &target)?.engine;
        let load = started.elapsed().as_secs_f64();
        let prefill = best(&mut engine, 1, 0, PROMPT)?;
        for seq in 1..8 {
            engine.fork(0, seq, PROMPT)?;
        }
        let (one, eight) = (best(&mut engine, 1, PROMPT, 1)?, best(&mut engine, 8, PROMPT, 1)?);
        println!("{name:<12}{load:>10.2}{prefill:>10.0}{one:>12.0}{eight:>12.0}");
    }
    Ok(())
}

/// The speed of a step that adds `count` tokens to each of `sequences`, which hold `position`.
fn best(
    engine: &mut Safetensors,
    sequences: usize,
    position: usize,
    count: usize,
) -> Result<f64, EngineError> {
    let mut batch = Batch::default();
    for seq in 0..sequences {
        batch.push(seq, position, &(1..=count as u32).collect::<Vec<_>>(), 1);
    }
    let mut fastest = 0.0f64;
    for _ in 0..TRIES {
        for seq in 0..sequences {
            match position {
                0 => engine.free(seq),
                _ => engine.truncate(seq, position)?,
            }
        }
        let started = Instant::now();
        engine.step(&batch)?;
        fastest = fastest.max(batch.tokens.len() as f64 / started.elapsed().as_secs_f64());
    }
    Ok(fastest)
}
