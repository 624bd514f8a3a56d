//! A model's weights, and what follows from them for its contexts. It lasts until the process exits.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::path::Path;
use std::ptr::NonNull;

use drover_runtime::{Cuts, EngineError, Forks, Limits, LoadRequest};
use drover_shared::CacheType;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_sys_2 as sys;

use crate::{load, log};

/// llama.cpp has 256, and one is kept for copying blocks.
const MAX_SEQUENCES: usize = 255;

/// Those whose one MTP head llama.cpp can run, on a cache of its own.
const WITH_HEAD: [&str; 9] = [
    "bailingmoe3",
    "deepseek2",
    "deepseek32",
    "glm-dsa",
    "glm4moe",
    "nemotron_h_moe",
    "qwen35",
    "qwen35moe",
    "qwen3next",
];

pub struct Model {
    pub llama: LlamaModel,
    pub adapter: Option<NonNull<sys::llama_adapter_lora>>,
    pub cache_type: CacheType,
    /// Some state exists only for the whole sequence.
    pub is_recurrent: bool,
    /// How far sliding-window layers look back. Zero if there are none.
    pub window: usize,
    pub has_head: bool,
    has_own_attention: bool,
    request: LoadRequest,
}

impl Model {
    pub fn open(request: &LoadRequest, parameters: LlamaModelParams) -> Result<&'static Self, EngineError> {
        let cache_type = match request.cache_type.as_str() {
            "" => CacheType::default(),
            name => name.parse().map_err(EngineError::Invalid)?,
        };
        let wants_head = request.speculation != Some(false) && request.draft.is_none() && !request.embeds;
        let has_head = wants_head
            && drover_shared::inspect(Path::new(&request.path))
                .is_ok_and(|files| files.heads == 1 && WITH_HEAD.contains(&files.architecture.as_str()));
        // llama.cpp keeps pointers into the parameters.
        let parameters = Box::leak(Box::new(parameters.with_load_mtp(has_head)));
        let backend = load::start()?;
        log::forget();
        let llama = LlamaModel::load_from_file(backend, &request.path, parameters)
            .map_err(|_| log::explain("llama.cpp cannot load the model", EngineError::Invalid))?;
        let mut model = Self {
            is_recurrent: llama.is_recurrent() || llama.is_hybrid(),
            llama,
            adapter: None,
            cache_type,
            window: 0,
            has_head,
            has_own_attention: false,
            request: request.clone(),
        };
        // SAFETY: this only reads the model.
        model.window = unsafe { sys::llama_model_n_swa(model.raw()) }.max(0) as usize;
        model.has_own_attention = model.takes_own_attention();
        if let Some(path) = request.adapter.as_deref().filter(|_| !parameters.no_alloc()) {
            let path = CString::new(path).unwrap_or_default();
            // SAFETY: the string outlives the call.
            model.adapter = NonNull::new(unsafe { sys::llama_adapter_lora_init(model.raw(), path.as_ptr()) });
            let what = "llama.cpp cannot load the adapter, which must be a GGUF LoRA of this model";
            model.adapter.ok_or_else(|| log::explain(what, EngineError::Invalid))?;
        }
        Ok(Box::leak(Box::new(model)))
    }

    pub fn raw(&self) -> *mut sys::llama_model {
        const _: () = assert!(size_of::<LlamaModel>() == size_of::<*mut sys::llama_model>());
        // SAFETY: `LlamaModel` is a transparent wrapper of its pointer.
        unsafe { std::mem::transmute_copy(&self.llama) }
    }

    pub fn generates_text(&self) -> bool {
        let model = self.raw();
        // SAFETY: these only read the model.
        unsafe {
            sys::llama_model_has_decoder(model)
                && !sys::llama_model_has_encoder(model)
                && !sys::llama_model_is_diffusion(model)
                && sys::llama_vocab_type(sys::llama_model_get_vocab(model)) != sys::LLAMA_VOCAB_TYPE_NONE
        }
    }

    pub fn vocabulary(&self) -> usize {
        self.llama.n_vocab() as usize
    }

    pub fn width(&self) -> usize {
        self.llama.n_embd_out() as usize
    }

    /// Of an image's embeddings, which some models take for several layers at once.
    pub fn input_width(&self) -> usize {
        // SAFETY: this only reads the model.
        unsafe { sys::llama_model_n_embd_inp(self.raw()) as usize }
    }

    /// Of a token's position.
    pub fn axes(&self) -> usize {
        // SAFETY: this only reads the model.
        match unsafe { sys::llama_model_rope_type(self.raw()) } {
            sys::LLAMA_ROPE_TYPE_MROPE | sys::LLAMA_ROPE_TYPE_IMROPE => 4,
            _ => 1,
        }
    }

    /// A key under the architecture's prefix.
    pub fn setting(&self, key: &str) -> Option<String> {
        self.llama.meta_val_str(&format!("{}.{key}", self.architecture())).ok()
    }

    /// DeepSeek 4's compressed caches can be copied only whole.
    pub fn has_blocks(&self) -> bool {
        self.architecture() != "deepseek4"
    }

    /// LongRoPE has other factors in a context of more tokens than this. llama.cpp goes by the whole cache.
    pub fn long_rope_from(&self) -> Option<usize> {
        let may_be_long = self.setting("rope.scaling.type").is_none_or(|kind| kind == "longrope");
        self.setting("rope.scaling.original_context_length").filter(|_| may_be_long)?.parse().ok()
    }

    pub fn limits(&self, request: &LoadRequest) -> Limits {
        let usual = Limits::new(request, self.llama.n_ctx_train() as usize);
        let cuts = match (self.is_recurrent, self.window) {
            (true, _) => Cuts::Never,
            (false, 0) => Cuts::Anywhere,
            (false, _) => Cuts::Limited,
        };
        let stateful = Limits::stateful_sequences(request.parallel as usize);
        // Growing past it would change the meaning of the cached keys.
        let stays_short = self.long_rope_from().is_some_and(|from| usual.cache_tokens <= from);
        Limits {
            cache_tokens: if stays_short { usual.most_cache_tokens } else { usual.cache_tokens },
            sequences: if cuts == Cuts::Anywhere { usual.sequences } else { stateful }.min(MAX_SEQUENCES),
            forks: Forks::Share,
            cuts,
            has_head: self.has_head,
            scans_whole_cache: !self.has_own_attention && !self.llama.is_recurrent(),
            ..usual
        }
    }

    pub fn context_parameters(&self, limits: &Limits) -> sys::llama_context_params {
        let (batch_tokens, threads) = (limits.batch_tokens as u32, self.request.threads.max(1) as i32);
        let sequences = limits.sequences as u32 + 1;
        sys::llama_context_params {
            // llama.cpp caps a batch at the cache's size, and needs room in one for a token of every sequence.
            n_ctx: (limits.cache_tokens as u32).max(batch_tokens).max(sequences),
            n_batch: batch_tokens.max(sequences),
            n_ubatch: batch_tokens.max(sequences),
            n_seq_max: sequences,
            // Or it would reserve logits for every token of a batch.
            n_outputs_max: (limits.outputs as u32).min(batch_tokens).max(sequences),
            n_outputs_max_per_seq: 0,
            n_threads: threads,
            n_threads_batch: threads,
            type_k: self.cache_type.ggml_id() as sys::ggml_type,
            type_v: self.cache_type.ggml_id() as sys::ggml_type,
            flash_attn_type: load::flash_attention(&self.request),
            kv_unified: true,
            swa_full: false,
            no_perf: true,
            #[cfg(target_arch = "x86_64")]
            cb_eval: crate::avx2::callback().filter(|_| self.may_use_own_kernels()),
            // SAFETY: this has no preconditions.
            ..unsafe { sys::llama_context_default_params() }
        }
    }

    fn architecture(&self) -> String {
        self.llama.meta_val_str("general.architecture").unwrap_or_default()
    }

    #[cfg(target_arch = "x86_64")]
    fn may_use_own_kernels(&self) -> bool {
        self.request.gpus == 0 && self.request.flash_attention.is_none()
    }

    /// Nearly always right. Where the kernel does turn a model down, idle prefixes slow it somewhat.
    fn takes_own_attention(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self.may_use_own_kernels()
            && crate::avx2::callback().is_some()
            && self.cache_type == CacheType::F16;
        #[cfg(not(target_arch = "x86_64"))]
        false
    }
}
