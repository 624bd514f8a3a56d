//! Loads a model as the request says, or fails. It never settles for less, such as the CPU in place of a GPU.

use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::Arc;

use drover_runtime::{Cuts, EngineError, Forks, Limits, LoadRequest, Loaded};
use drover_shared::CacheType;
use llama_cpp_2::context::params::{KvCacheType, LlamaContextParams};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_2::{LlamaBackendDeviceType, list_llama_ggml_backend_devices};

use crate::engine::{Gguf, Memory};
use crate::tokenizer::GgufTokenizer;
use crate::{about, kernels, log, probe};

pub fn load(request: &LoadRequest) -> Result<Loaded<Gguf>, EngineError> {
    let backend = start()?;
    tracing::info!("kernels: {}", kernels::describe());
    let cache_type = match request.cache_type.as_str() {
        "" => CacheType::default(),
        name => name.parse().map_err(EngineError::Invalid)?,
    };
    // llama.cpp keeps pointers into the parameters, and the model serves until the process exits.
    let parameters = Box::leak(Box::new(model_parameters(request)?));
    let model = LlamaModel::load_from_file(&backend, &request.path, parameters)
        .map_err(|_| log::explain("llama.cpp cannot load the model", EngineError::Invalid))?;
    let model = Box::leak(Box::new(model));
    let traits = Traits::of(model);
    if !traits.generates_text {
        return Err(EngineError::Invalid(
            "this is not a decoder-only language model, so it cannot chat".into(),
        ));
    }
    let adapter = request.adapter.as_ref().map(|path| model.lora_adapter_init(path)).transpose();
    let adapter = adapter.map_err(|_| {
        log::explain(
            "llama.cpp cannot load the adapter, which must be a GGUF LoRA of this model",
            EngineError::Invalid,
        )
    })?;
    let model: &'static LlamaModel = model;

    let memory = Memory { recurrent: model.is_recurrent() || model.is_hybrid(), window: traits.window };
    let limits = limits(request, model, memory);
    let kind = KvCacheType::from(cache_type.ggml_id());
    let parameters = LlamaContextParams::default()
        // llama.cpp caps a batch at the cache's size, and needs room in one for a token of every sequence.
        .with_n_ctx(NonZeroU32::new(limits.cache_tokens.max(limits.batch_tokens) as u32))
        .with_n_batch(limits.batch_tokens as u32)
        .with_n_ubatch(limits.batch_tokens as u32)
        .with_n_seq_max(limits.sequences as u32)
        .with_n_threads(request.threads as i32)
        .with_n_threads_batch(request.threads as i32)
        .with_type_k(kind)
        .with_type_v(kind)
        .with_flash_attention_policy(flash_attention(request))
        .with_kv_unified(true)
        .with_swa_full(false)
        .with_no_perf(true);
    #[cfg(target_arch = "x86_64")]
    let parameters = match (request.gpus, request.flash_attention) {
        (0, None) => crate::avx2::install(parameters),
        _ => parameters,
    };
    log::forget();
    let mut context = model.new_context(&backend, parameters).map_err(|_| {
        let what = format!("llama.cpp cannot make a {cache_type} cache of {} tokens", limits.cache_tokens);
        log::explain(&what, EngineError::Invalid)
    })?;
    if let Some(adapter) = adapter {
        context
            .lora_adapter_set(Box::leak(Box::new(adapter)), 1.0)
            .map_err(|_| log::explain("llama.cpp cannot apply the adapter", EngineError::Invalid))?;
    }
    std::mem::forget(backend);
    Ok(Loaded {
        engine: Gguf::new(context, memory, limits.batch_tokens),
        tokenizer: Arc::new(GgufTokenizer::new(model.vocab())),
        limits,
        about: about::read(model, request, limits.context),
    })
}

pub fn start() -> Result<LlamaBackend, EngineError> {
    log::capture();
    kernels::load()?;
    LlamaBackend::init().map_err(|error| EngineError::Failed(error.to_string()))
}

fn limits(request: &LoadRequest, model: &LlamaModel, memory: Memory) -> Limits {
    let limits = Limits { forks: Forks::Share, ..Limits::new(request, model.n_ctx_train() as usize) };
    if memory.cuts_anywhere() {
        return limits;
    }
    Limits {
        cuts: Cuts::Limited,
        // A window loses only cells that were stale before the step, so its last tokens can still be cut off.
        draft_tokens: if memory.recurrent { 0 } else { limits.draft_tokens },
        sequences: drover_shared::stateful_sequences(request.parallel) as usize,
        ..limits
    }
}

pub fn flash_attention(request: &LoadRequest) -> llama_cpp_sys_2::llama_flash_attn_type {
    match request.flash_attention {
        None => llama_cpp_sys_2::LLAMA_FLASH_ATTN_TYPE_AUTO,
        Some(true) => llama_cpp_sys_2::LLAMA_FLASH_ATTN_TYPE_ENABLED,
        Some(false) => llama_cpp_sys_2::LLAMA_FLASH_ATTN_TYPE_DISABLED,
    }
}

pub fn model_parameters(request: &LoadRequest) -> Result<LlamaModelParams, EngineError> {
    let invalid = |error: llama_cpp_2::LlamaCppError| EngineError::Invalid(error.to_string());
    let devices = gpus(request.gpus as usize)?;
    let split = &request.tensor_split;
    let is_split = split.len() == devices.len()
        && split.iter().all(|share| (0.0..f32::INFINITY).contains(share))
        && split.iter().sum::<f32>() > 0.0;
    if !split.is_empty() && !is_split {
        return Err(EngineError::Invalid(format!(
            "`tensor_split` is {split:?}, but needs one share, of zero or more, for each of the {} GPUs in use",
            devices.len(),
        )));
    }
    if devices.is_empty() && request.gpu_layers.is_some_and(|layers| layers > 0) {
        return Err(EngineError::Invalid(
            "`gpu_layers` is set, but no GPU is in use; remove it or set it to 0".into(),
        ));
    }
    let mut parameters = LlamaModelParams::default()
        .with_devices(&devices)
        .and_then(|parameters| parameters.with_tensor_split(split))
        .map_err(invalid)?;
    if let Some(layers) = request.gpu_layers.or(devices.is_empty().then_some(0)) {
        parameters = parameters.with_n_gpu_layers(layers);
    }
    if request.cpu_moe {
        // The library's own pattern misses the fused `gate_up` tensors.
        Pin::new(&mut parameters).add_cpu_buft_override(cr"\.ffn_(up|down|gate|gate_up)_(ch|)exps");
    }
    Ok(parameters)
}

/// ggml's indices of the first `wanted` GPUs.
fn gpus(wanted: usize) -> Result<Vec<usize>, EngineError> {
    if wanted == 0 {
        return Ok(Vec::new());
    }
    let gpus: Vec<_> = list_llama_ggml_backend_devices()
        .into_iter()
        .filter(|it| {
            matches!(it.device_type, LlamaBackendDeviceType::Gpu | LlamaBackendDeviceType::IntegratedGpu)
        })
        .map(|device| device.index)
        .take(wanted)
        .collect();
    match probe::ACCELERATOR {
        _ if gpus.len() == wanted => Ok(gpus),
        None => Err(EngineError::Invalid(
            "this GGUF worker was built without GPU support; rebuild it with the `cuda` feature, \
             or set `devices = []` to use the CPU"
                .into(),
        )),
        Some(accelerator) => Err(log::explain(
            &format!(
                "the model was placed on {wanted} GPUs, but {accelerator} finds {}; check the driver, \
                 and that this account may open the devices",
                gpus.len(),
            ),
            EngineError::Failed,
        )),
    }
}

/// What llama-cpp-2 does not tell of a model.
struct Traits {
    window: usize,
    generates_text: bool,
}

impl Traits {
    #[allow(unsafe_code)]
    fn of(model: &LlamaModel) -> Self {
        use llama_cpp_sys_2 as sys;
        const _: () = assert!(size_of::<LlamaModel>() == size_of::<*const sys::llama_model>());
        // SAFETY: `LlamaModel` is a transparent wrapper of its pointer, and these calls only read the model.
        unsafe {
            let model: *const sys::llama_model = std::mem::transmute_copy(model);
            Self {
                window: sys::llama_model_n_swa(model).max(0) as usize,
                generates_text: sys::llama_model_has_decoder(model)
                    && !sys::llama_model_has_encoder(model)
                    && !sys::llama_model_is_diffusion(model)
                    && sys::llama_vocab_type(sys::llama_model_get_vocab(model)) != sys::LLAMA_VOCAB_TYPE_NONE,
            }
        }
    }
}
