//! The engine, called directly, where the worker's protocol would hide what is tested.

mod head;
mod kernels;
#[allow(dead_code)]
#[path = "../../../../tests/tests/worker/gguf/tiny.rs"]
mod tiny;

use drover_runtime::{Batch, SeqId, Token};

/// llama.cpp's log, which the engine reads for errors, is the whole process's.
static LLAMA: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

fn chunk(seq: SeqId, position: usize, tokens: &[Token], outputs: usize) -> Batch {
    let mut batch = Batch::default();
    batch.push(seq, position, tokens, outputs);
    batch
}

fn distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).expect("logits")
}
