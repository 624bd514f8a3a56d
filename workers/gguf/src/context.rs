//! A llama.cpp context. llama-cpp-2's own hides its pointer, which planning and the MTP head need.
#![allow(unsafe_code)]

use std::ptr::{NonNull, null_mut};

use drover_runtime::{EngineError, ImageRows, SeqId, Token};
use llama_cpp_2::context::session::LlamaStateSeqFlags;
use llama_cpp_sys_2 as sys;

use crate::log;
use crate::model::Model;

unsafe extern "C" {
    fn drover_measure(context: *const sys::llama_context, cache: *mut usize, scratch: *mut usize);
    fn drover_keep_hidden(context: *mut sys::llama_context, outputs_only: bool);
    fn drover_hidden(context: *mut sys::llama_context, index: i32) -> *const f32;
}

/// Every call is sound for as long as the pointer lives: llama.cpp checks sequences and indices itself.
pub struct Context {
    raw: NonNull<sys::llama_context>,
    model: &'static Model,
}

/// Which of a sequence's caches to copy.
#[derive(Clone, Copy)]
pub enum Part {
    All,
    /// Windows and recurrent state.
    State,
}

/// One step's tokens.
#[derive(Default)]
pub struct Inputs<'a> {
    tokens: Vec<i32>,
    positions: Vec<i32>,
    sequences: Vec<i32>,
    outputs: Vec<i8>,
    /// For the MTP head: a hidden state for each token.
    pub hidden: Vec<f32>,
    /// In place of the tokens and their positions.
    pub image: Option<&'a ImageRows>,
}

impl Inputs<'_> {
    pub fn push(&mut self, seq: SeqId, position: usize, token: Token, is_output: bool) {
        self.tokens.push(token as i32);
        self.positions.push(position as i32);
        self.sequences.push(seq as i32);
        self.outputs.push(is_output.into());
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }
}

impl Context {
    pub fn new(model: &'static Model, parameters: sys::llama_context_params) -> Result<Self, EngineError> {
        log::forget();
        // SAFETY: the model lasts until the process ends.
        let raw = NonNull::new(unsafe { sys::llama_init_from_model(model.raw(), parameters) }).ok_or_else(
            || {
                let what = format!(
                    "llama.cpp cannot make a {} cache of {} tokens",
                    model.cache_type, parameters.n_ctx
                );
                log::explain(&what, EngineError::Invalid)
            },
        )?;
        let context = Self { raw, model };
        // SAFETY: so does the adapter, and the call copies both arrays of one.
        let apply = |adapter: NonNull<_>| unsafe {
            sys::llama_set_adapters_lora(raw.as_ptr(), &mut adapter.as_ptr(), 1, &mut 1.0)
        };
        match model.adapter.map_or(0, apply) {
            0 => Ok(context),
            _ => Err(log::explain("llama.cpp cannot apply the adapter", EngineError::Invalid)),
        }
    }

    /// The bytes of its caches and of its compute buffers, allocated or not.
    pub fn measure(&self) -> (f64, f64) {
        let (mut cache, mut scratch) = (0, 0);
        // SAFETY: see the type.
        unsafe { drover_measure(self.raw.as_ptr(), &mut cache, &mut scratch) };
        (cache as f64, scratch as f64)
    }

    /// On a GPU this only starts the step.
    pub fn decode(&mut self, inputs: &mut Inputs) -> Result<(), EngineError> {
        assert!([0, inputs.len() * self.model.width()].contains(&inputs.hidden.len()));
        let mut counts = vec![1; inputs.len()];
        let mut sequences: Vec<*mut i32> = inputs.sequences.iter_mut().map(std::ptr::from_mut).collect();
        let mut batch = sys::llama_batch {
            n_tokens: inputs.len() as i32,
            token: inputs.tokens.as_mut_ptr(),
            embd: if inputs.hidden.is_empty() { null_mut() } else { inputs.hidden.as_mut_ptr() },
            pos: inputs.positions.as_mut_ptr(),
            n_seq_id: counts.as_mut_ptr(),
            seq_id: sequences.as_mut_ptr(),
            logits: inputs.outputs.as_mut_ptr(),
        };
        let mut by_axis = Vec::new();
        if let Some(image) = inputs.image {
            assert_eq!(image.embeddings.len(), inputs.len() * self.model.input_width());
            for axis in 0..self.model.axes() {
                by_axis.extend(image.positions[..inputs.len()].iter().map(|position| position[axis] as i32));
            }
            (batch.token, batch.embd) = (null_mut(), image.embeddings.as_ptr().cast_mut());
            batch.pos = by_axis.as_mut_ptr();
        }
        let is_bidirectional = inputs.image.is_some_and(|image| image.is_bidirectional);
        let raw = self.raw.as_ptr();
        // SAFETY: see the type. Embedding models have their own setting, so it changes only around such an image.
        let set_causal = |on| is_bidirectional.then(|| unsafe { sys::llama_set_causal_attn(raw, on) });
        log::forget();
        set_causal(false);
        // SAFETY: every array has an entry for each token, is only read, and is copied before the call returns.
        let status = unsafe { sys::llama_decode(raw, batch) };
        set_causal(true);
        match status {
            0 => Ok(()),
            1 => Err(EngineError::CacheFull),
            status => Err(log::explain(&format!("llama.cpp's step failed ({status})"), EngineError::Failed)),
        }
    }

    /// Waits for the step. Metal says that it failed only in the log.
    pub fn finish(&mut self) -> Result<(), EngineError> {
        // SAFETY: see the type.
        unsafe { sys::llama_synchronize(self.raw.as_ptr()) };
        log::check("the GPU failed in a step")
    }

    /// Of the last step's token at `index`, which was an output.
    pub fn logits(&mut self, index: usize) -> Result<&[f32], EngineError> {
        // SAFETY: a row has a value for each token of the vocabulary, and lasts until the next step.
        unsafe { row(sys::llama_get_logits_ith(self.raw.as_ptr(), index as i32), self.model.vocabulary()) }
    }

    /// Has every step keep its last hidden states, for the MTP head.
    pub fn keep_hidden(&mut self, outputs_only: bool) {
        // SAFETY: see the type.
        unsafe { drover_keep_hidden(self.raw.as_ptr(), outputs_only) }
    }

    pub fn hidden(&mut self, index: usize) -> Result<&[f32], EngineError> {
        // SAFETY: a row is as wide as the model's output, and lasts until the next step.
        unsafe { row(drover_hidden(self.raw.as_ptr(), index as i32), self.model.width()) }
    }

    /// Keeps the cells before `time`. False if a recurrent state stands in the way, which it never does for zero.
    pub fn truncate(&mut self, seq: SeqId, time: usize) -> bool {
        // SAFETY: see the type.
        unsafe { sys::llama_memory_seq_rm(self.memory(), seq as i32, time as i32, -1) }
    }

    /// Has `to` share the cells of `from`, from `start` to `end` or to the last. It takes a recurrent state whole.
    pub fn share(&mut self, from: SeqId, to: SeqId, start: usize, end: Option<usize>) {
        let end = end.map_or(-1, |end| end as i32);
        // SAFETY: see the type.
        unsafe { sys::llama_memory_seq_cp(self.memory(), from as i32, to as i32, start as i32, end) }
    }

    /// The first position that every layer still has.
    pub fn oldest(&self, seq: SeqId) -> usize {
        // SAFETY: see the type.
        unsafe { sys::llama_memory_seq_pos_min(self.memory(), seq as i32) }.max(0) as usize
    }

    pub fn get(&mut self, seq: SeqId, part: Part) -> Result<Vec<u8>, EngineError> {
        let (raw, seq, flags) = (self.raw.as_ptr(), seq as i32, part.flags());
        // SAFETY: the second call writes at most the length that it is given.
        unsafe {
            let size = sys::llama_state_seq_get_size_ext(raw, seq, flags);
            filled(size, |bytes| sys::llama_state_seq_get_data_ext(raw, bytes.as_mut_ptr(), size, seq, flags))
        }
    }

    /// Replaces that part of `seq`. False if the bytes are of another kind of cache, or there is no room.
    pub fn set(&mut self, seq: SeqId, part: Part, bytes: &[u8]) -> bool {
        // SAFETY: it reads at most the length that it is given.
        let read = unsafe {
            sys::llama_state_seq_set_data_ext(
                self.raw.as_ptr(),
                bytes.as_ptr(),
                bytes.len(),
                seq as i32,
                part.flags(),
            )
        };
        read == bytes.len()
    }

    /// Every sequence, with what they share kept once.
    pub fn get_all(&mut self) -> Result<Vec<u8>, EngineError> {
        let raw = self.raw.as_ptr();
        // SAFETY: as for `get`.
        unsafe {
            let size = sys::llama_state_get_size(raw);
            filled(size, |bytes| sys::llama_state_get_data(raw, bytes.as_mut_ptr(), size))
        }
    }

    pub fn set_all(&mut self, bytes: &[u8]) -> bool {
        // SAFETY: as for `set`.
        unsafe { sys::llama_state_set_data(self.raw.as_ptr(), bytes.as_ptr(), bytes.len()) == bytes.len() }
    }

    fn memory(&self) -> sys::llama_memory_t {
        // SAFETY: see the type.
        unsafe { sys::llama_get_memory(self.raw.as_ptr()) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it is freed once.
        unsafe { sys::llama_free(self.raw.as_ptr()) }
    }
}

impl Part {
    fn flags(self) -> u32 {
        match self {
            Self::All => LlamaStateSeqFlags::empty().bits(),
            Self::State => LlamaStateSeqFlags::PARTIAL_ONLY.bits(),
        }
    }
}

/// `fill` says how many bytes it wrote.
fn filled(size: usize, fill: impl FnOnce(&mut [u8]) -> usize) -> Result<Vec<u8>, EngineError> {
    let mut bytes = bytemuck::try_zeroed_vec(size)
        .map_err(|()| EngineError::OutOfMemory(format!("a copy of the cache needs {size} bytes")))?;
    match fill(&mut bytes) {
        0 => Err(log::explain("llama.cpp cannot copy its cache", EngineError::Failed)),
        written => {
            bytes.truncate(written);
            Ok(bytes)
        }
    }
}

/// # Safety
///
/// `start` is null, or points to `len` values that last for `'a`.
unsafe fn row<'a>(start: *const f32, len: usize) -> Result<&'a [f32], EngineError> {
    // SAFETY: as the caller promises.
    let row = (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, len) });
    row.ok_or_else(|| log::explain("llama.cpp has no such output", EngineError::Failed))
}
