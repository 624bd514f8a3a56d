//! Loads a model as the request says, or fails. It never settles for less, such as the CPU in place of a GPU.

use std::ffi::CString;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use drover_runtime::{Batch, Engine, EngineError, LoadRequest, Loaded, Tokenizer, Vision};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_2::{LlamaBackendDeviceType, list_llama_ggml_backend_devices};

use crate::engine::Gguf;
use crate::model::Model;
use crate::projector::{Needs, Projector};
use crate::tokenizer::GgufTokenizer;
use crate::{about, kernels, log};

pub fn load(request: &LoadRequest) -> Result<Loaded<Gguf>, EngineError> {
    start()?;
    tracing::info!("kernels: {}", kernels::describe());
    let model = text_model(request, model_parameters(request)?)?;
    let mut limits = model.limits(request);
    let mut about = about::read(&model.llama, request, limits.context);
    // It goes where the plan counts it, with the output layer.
    let gpu = gpus(request.gpus as usize)?.pop().filter(|_| request.gpu_layers != Some(0));
    let projector = match Projector::open(request, model, gpu) {
        Err(EngineError::Invalid(problem)) if request.projector_was_found => {
            about.warnings.push(format!(
                "it reads no images, since {problem}; set `projector` to the right file, or `vision = false`"
            ));
            None
        }
        opened => opened?,
    };
    if projector.is_some() {
        limits.batch_tokens = limits.batch_tokens.max(Needs::of(request, gpu.is_some()).batch_tokens());
    }
    let mut engine = Gguf::new(model, projector, &limits)?;

    // A GPU takes more memory in its first large step, and too little should show now.
    let tokens = if request.gpus > 0 { limits.batch_tokens.min(limits.cache_tokens) } else { 1 };
    let mut batch = Batch::default();
    batch.push(0, 0, &vec![0; tokens], 1);
    engine.step(&batch)?;
    engine.free(0);

    let is_long = model.long_rope_from().is_some_and(|from| limits.cache_tokens > from);
    Ok(Loaded {
        engine,
        tokenizer: Arc::new(GgufTokenizer::new(model.llama.vocab())),
        limits,
        about,
        vision: projector.map(|projector| Arc::new(projector) as Arc<dyn Vision>),
        cache_layout: format!("{} {:?} {is_long}", model.cache_type, request.flash_attention),
    })
}

pub fn tokenizer(request: &LoadRequest) -> Result<Arc<dyn Tokenizer>, EngineError> {
    let parameters = LlamaModelParams::default().with_vocab_only(true);
    let model = LlamaModel::load_from_file(start()?, &request.path, &parameters)
        .map_err(|_| log::explain("llama.cpp cannot read the vocabulary", EngineError::Invalid))?;
    Ok(Arc::new(GgufTokenizer::new(Box::leak(Box::new(model)).vocab())))
}

pub fn text_model(
    request: &LoadRequest,
    parameters: LlamaModelParams,
) -> Result<&'static Model, EngineError> {
    let refusal =
        || EngineError::Invalid("this is not a decoder-only language model, so it cannot chat".into());
    Some(Model::open(request, parameters)?).filter(|model| model.generates_text()).ok_or_else(refusal)
}

pub fn start() -> Result<&'static LlamaBackend, EngineError> {
    static BACKEND: OnceLock<LlamaBackend> = OnceLock::new();
    if let Some(backend) = BACKEND.get() {
        return Ok(backend);
    }
    log::capture();
    kernels::load()?;
    let backend = LlamaBackend::init().map_err(|error| EngineError::Failed(error.to_string()))?;
    Ok(BACKEND.get_or_init(|| backend))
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
    if request.cpu_moe || request.cpu_expert_layers > 0 {
        let layers: Vec<String> = (0..request.cpu_expert_layers).map(|layer| layer.to_string()).collect();
        let layers = if request.cpu_moe { r"\d+".to_owned() } else { layers.join("|") };
        // The library's own pattern misses the fused `gate_up` tensors.
        let pattern = CString::new(format!(r"blk\.({layers})\.ffn_(up|down|gate|gate_up)_(ch|)exps"));
        Pin::new(&mut parameters)
            .add_cpu_buft_override(Box::leak(pattern.unwrap_or_default().into_boxed_c_str()));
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
    let problem = match kernels::accelerator() {
        _ if gpus.len() == wanted => return Ok(gpus),
        None => {
            return Err(EngineError::Invalid(
                "this GGUF worker was built without GPU support; install the CUDA package or run `make build CUDA=1`, \
                 or set `devices = []` to use the CPU"
                    .into(),
            ));
        }
        Some(_) => kernels::gpu_problem()
            .unwrap_or_else(|| "check the driver, and that this account may open the devices".into()),
    };
    let found = gpus.len();
    Err(EngineError::Failed(format!(
        "the model was placed on {wanted} GPUs, but llama.cpp finds {found}; {problem}"
    )))
}
