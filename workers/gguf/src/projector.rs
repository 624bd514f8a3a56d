//! A model's vision, by llama.cpp's `mtmd`, from the file that llama.cpp calls `mmproj`.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::ptr::{NonNull, null};

use drover_runtime::{
    Encoded, EngineError, LoadRequest, Pixels, RgbImage, Segment, Tile, Token, Vision, most_image_tokens,
};
use llama_cpp_sys_2 as sys;

use crate::model::Model;
use crate::{load, log};

unsafe extern "C" {
    fn drover_measure_projector(path: *const c_char, parameters: *const sys::mtmd_context_params) -> Needs;
}

const _: () = assert!(size_of::<sys::mtmd_context_params>() == 12 * size_of::<usize>(), "see staging.cpp");

/// What a projector takes, found without loading it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// Its weights, and the buffers for its largest image.
    pub bytes: usize,
    /// Zero where every tile has one size.
    most_tokens: usize,
    is_bidirectional: bool,
}

impl Needs {
    pub fn of(request: &LoadRequest, on_gpu: bool) -> Self {
        let Some(path) = path(request) else { return Self::default() };
        let parameters = sys::mtmd_context_params { use_gpu: false, ..parameters(request, &path, on_gpu) };
        // SAFETY: both outlive the call.
        unsafe { drover_measure_projector(path.as_ptr(), &parameters) }
    }

    /// The tokens that one step must be able to take.
    pub fn batch_tokens(self) -> usize {
        if self.is_bidirectional { self.most_tokens } else { 0 }
    }
}

/// It lasts until the process exits.
#[derive(Clone, Copy)]
pub struct Projector {
    raw: NonNull<sys::mtmd_context>,
    width: usize,
}

// SAFETY: `mtmd` lets any thread tokenize. Only the engine encodes, and it has one thread.
unsafe impl Send for Projector {}
// SAFETY: as above.
unsafe impl Sync for Projector {}

/// Text, or a tile of an image.
struct Chunk(NonNull<sys::mtmd_input_chunk>);

// SAFETY: it is plain data, and is never written.
unsafe impl Send for Chunk {}

fn path(request: &LoadRequest) -> Option<CString> {
    CString::new(request.projector.as_deref().filter(|_| request.vision && !request.embeds)?).ok()
}

/// With the model's own limit on an image's tokens, unless Drover's is lower.
fn parameters(request: &LoadRequest, path: &CString, on_gpu: bool) -> sys::mtmd_context_params {
    let mut parameters = sys::mtmd_context_params {
        use_gpu: false,
        print_timings: false,
        warmup: false,
        n_threads: request.threads.max(1) as i32,
        flash_attn_type: load::flash_attention(request),
        // SAFETY: this has no preconditions.
        ..unsafe { sys::mtmd_context_params_default() }
    };
    // SAFETY: both outlive the call.
    if unsafe { drover_measure_projector(path.as_ptr(), &parameters) }.most_tokens > most_image_tokens(on_gpu)
    {
        parameters.image_max_tokens = most_image_tokens(on_gpu) as i32;
    }
    // Warming up takes the largest image's buffers, so that too little memory shows in the load.
    sys::mtmd_context_params { use_gpu: on_gpu, warmup: true, ..parameters }
}

impl Projector {
    /// On the `gpu` of that index in ggml, or on the CPU.
    pub fn open(
        request: &LoadRequest,
        model: &Model,
        gpu: Option<usize>,
    ) -> Result<Option<Self>, EngineError> {
        let Some(path) = path(request) else { return Ok(None) };
        let mut parameters = parameters(request, &path, gpu.is_some());
        log::forget();
        // SAFETY: ggml has listed the device, the path outlives the call, and the model is never freed.
        let raw = unsafe {
            parameters.device = gpu.map_or(parameters.device, |index| sys::ggml_backend_dev_get(index));
            NonNull::new(sys::mtmd_init_from_file(path.as_ptr(), model.raw(), parameters))
        };
        let what = format!("llama.cpp cannot load the projector {}", path.to_string_lossy());
        let raw = raw.ok_or_else(|| log::explain(&what, EngineError::Invalid))?;
        // SAFETY: it is live, and is not used once freed.
        unsafe {
            if !sys::mtmd_support_vision(raw.as_ptr()) {
                sys::mtmd_free(raw.as_ptr());
                return Err(EngineError::Invalid(format!("{what}: it is for audio alone")));
            }
        }
        Ok(Some(Self { raw, width: model.input_width() }))
    }

    pub fn encode(&self, pixels: Pixels) -> Result<Encoded, EngineError> {
        let chunk = pixels.downcast::<Chunk>().map_err(|_| EngineError::Failed("not a tile".into()))?;
        log::forget();
        // SAFETY: the chunk is an image's. The output has a row for each of its tokens, until the next encoding.
        let (embeddings, from_zero) = unsafe {
            if sys::mtmd_encode_chunk(self.raw.as_ptr(), chunk.0.as_ptr()) != 0 {
                return Err(log::explain("llama.cpp cannot encode it", EngineError::Failed));
            }
            let (image, tokens) = (sys::mtmd_input_chunk_get_tokens_image(chunk.0.as_ptr()), chunk.tokens());
            let place = |first, index| {
                let sys::mtmd_decoder_pos { t, y, x, z } =
                    sys::mtmd_image_tokens_get_decoder_pos(image, first, index);
                [t, y, x, z]
            };
            let rows =
                std::slice::from_raw_parts(sys::mtmd_get_output_embd(self.raw.as_ptr()), tokens * self.width);
            (rows.to_vec(), Vec::from_iter((0..tokens).map(|index| (place(0, index), place(1, index)))))
        };
        // An axis moves with the image's first position or stays, so two starts give all, and the pixels can go.
        let position = move |first: u32, index: usize| {
            let (zero, one) = from_zero[index];
            std::array::from_fn(|axis| zero[axis] + first * (one[axis] - zero[axis]))
        };
        Ok(Encoded { embeddings, position: Box::new(position) })
    }

    /// Without `pixels`, the chunks have only their sizes.
    fn chunks(
        &self,
        (width, height): (u32, u32),
        pixels: Option<&RgbImage>,
    ) -> Result<Vec<Chunk>, EngineError> {
        // SAFETY: the pixels are three bytes each, and are copied. All that is made here is freed, but the copies.
        log::aside(|| unsafe {
            let bitmap = sys::mtmd_bitmap_init(width, height, pixels.map_or(null(), |it| it.as_ptr()));
            let (part, list) = (sys::mtmd_input_part { text: null(), bitmap }, sys::mtmd_input_chunks_init());
            let status = sys::mtmd_tokenize_from_parts(self.raw.as_ptr(), list, &(&raw const part), 1, false);
            let copy =
                |index| NonNull::new(sys::mtmd_input_chunk_copy(sys::mtmd_input_chunks_get(list, index)));
            let chunks = (0..sys::mtmd_input_chunks_size(list)).filter_map(copy).map(Chunk).collect();
            sys::mtmd_input_chunks_free(list);
            sys::mtmd_bitmap_free(bitmap);
            match status {
                0 => Ok(chunks),
                _ => Err(EngineError::Invalid(format!(
                    "llama.cpp takes no image of {width} by {height} pixels"
                ))),
            }
        })
    }
}

impl Vision for Projector {
    fn layout(&self, width: u32, height: u32) -> Result<Vec<Segment>, EngineError> {
        // SAFETY: these only read.
        let tile = |chunk: &Chunk| unsafe {
            Tile {
                tokens: chunk.tokens(),
                positions: sys::mtmd_input_chunk_get_n_pos(chunk.0.as_ptr()) as usize,
                is_bidirectional: sys::mtmd_decode_use_non_causal(self.raw.as_ptr(), chunk.0.as_ptr()),
            }
        };
        let segment = |chunk: &Chunk| chunk.text().map_or_else(|| Segment::Tile(tile(chunk)), Segment::Text);
        Ok(self.chunks((width, height), None)?.iter().map(segment).collect())
    }

    fn prepare(&self, image: &RgbImage) -> Result<Vec<Pixels>, EngineError> {
        let tiles =
            self.chunks(image.dimensions(), Some(image))?.into_iter().filter(|it| it.text().is_none());
        Ok(tiles.map(|tile| Box::new(tile) as Pixels).collect())
    }
}

impl Chunk {
    fn tokens(&self) -> usize {
        // SAFETY: this only reads.
        unsafe { sys::mtmd_input_chunk_get_n_tokens(self.0.as_ptr()) }
    }

    fn text(&self) -> Option<Vec<Token>> {
        let (raw, mut count) = (self.0.as_ptr(), 0);
        // SAFETY: a chunk of text has that many tokens.
        unsafe {
            let tokens = sys::mtmd_input_chunk_get_tokens_text(raw, &mut count);
            let is_text = sys::mtmd_input_chunk_get_type(raw) == sys::MTMD_INPUT_CHUNK_TYPE_TEXT;
            is_text.then(|| (0..count).map(|index| *tokens.add(index) as Token).collect())
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: it is freed once.
        unsafe { sys::mtmd_input_chunk_free(self.0.as_ptr()) }
    }
}
