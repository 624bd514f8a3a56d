//! Chooses between the fused path and the plain one, and loads a model on it.

use std::rc::Rc;
use std::sync::{Arc, Once};

use drover_cuda::Fused;
use drover_cuda::driver::{Context, Gpu};
use drover_decoder::{Scaler, Tower};
use drover_folder::{Folder, FolderTokenizer};
use drover_runtime::{EngineError, LoadRequest, Loaded, Tokenizer};
use drover_shared::Format;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::engine::{Path, SafetensorsOn};
use crate::plain::{Candle, Plain};
use crate::target::gpu_shares;
use crate::{Platform, Target, self_check};

type Result<T> = std::result::Result<T, EngineError>;

pub fn as_requested<P: Platform>(request: &LoadRequest) -> Result<Loaded<SafetensorsOn<P>>> {
    let mut folder = Folder::open(request)?;
    prepare(&folder)?;
    let shares = gpu_shares::<P>(request)?;
    let image = P::KERNELS.filter(|_| !shares.is_empty() && request.flash_attention != Some(false));
    let mut warning = None;
    let (tokenizer, mut path) = with_tokenizer(&folder, || {
        if let Some(image) = image {
            match checked_gpus(&Context::open(shares.len())?, image, &folder)? {
                Ok(gpus) => return fused(&folder, gpus, &shares),
                Err(reason) => {
                    let text = format!("it runs without the fused CUDA kernels, which is slower: {reason}");
                    tracing::warn!("{text}");
                    warning = Some(text);
                }
            }
        }
        plain(&folder, &Target::of::<P>(request)?)
    })?;
    if let Path::Fused(fused) = &mut path {
        fused.limit_vocabulary(tokenizer.size());
        folder.limits.forks = Fused::FORKS;
    }
    // Only a tower makes the fused path open its GPUs for candle.
    let target = if folder.tower.is_some() { Target::of::<P>(request)? } else { Target::cpu() };
    let mut loaded = loaded(folder, path, tokenizer, &target)?;
    loaded.about.warnings.extend(warning);
    Ok(loaded)
}

pub fn on_target<P>(folder: Folder, target: &Target) -> Result<Loaded<SafetensorsOn<P>>> {
    prepare(&folder)?;
    let (tokenizer, path) = with_tokenizer(&folder, || plain(&folder, target))?;
    loaded(folder, path, tokenizer, target)
}

fn loaded<P>(
    folder: Folder,
    path: Path,
    tokenizer: Arc<FolderTokenizer>,
    target: &Target,
) -> Result<Loaded<SafetensorsOn<P>>> {
    let layout = match &path {
        Path::Plain(plain) => plain.dtype.as_str(),
        Path::Fused(_) => "pages",
    };
    let tower = Tower::load(Candle(target.clone()), target.devices.len() - 1, &folder)?;
    let vision = Scaler::of(&folder, tokenizer.clone(), !target.packed);
    Ok(folder.loaded(SafetensorsOn::new(path, tower), layout, tokenizer, vision))
}

/// The GPUs with the kernels on them, or why this model must take the plain path there.
fn checked_gpus(
    contexts: &[Context],
    image: &[u8],
    Folder { family, config, .. }: &Folder,
) -> Result<std::result::Result<Vec<Rc<Gpu>>, String>> {
    if let Some(what) = drover_cuda::unsupported(family) {
        return Ok(Err(format!("they do not take {what}")));
    }
    let checked = self_check::load_kernels(contexts, image)
        .and_then(|gpus| self_check::run(&gpus, family, config.quantization).map(|()| gpus));
    match checked {
        Ok(gpus) => Ok(Ok(gpus)),
        Err(error @ EngineError::OutOfMemory(_)) => Err(error),
        // A kernel's fault spoils the whole process's use of that GPU.
        Err(error) if contexts.iter().any(|context| context.synchronize().is_err()) => {
            Err(EngineError::Failed(format!(
                "the fused CUDA kernels failed their self-check: {error}; set the model's `flash_attention = false` \
                 to run without them"
            )))
        }
        Err(error) => Ok(Err(format!("they failed their self-check: {error}"))),
    }
}

fn fused(folder: &Folder, gpus: Vec<Rc<Gpu>>, shares: &[f32]) -> Result<Path> {
    let gpus: Vec<_> = gpus.into_iter().zip(shares.iter().copied()).collect();
    let fused = Fused::load(&gpus, &folder.family, folder, &folder.limits, folder.threads)?;
    tracing::info!("the fused CUDA kernels passed their self-check, and are in use");
    Ok(Path::Fused(Box::new(fused)))
}

fn plain(folder: &Folder, target: &Target) -> Result<Path> {
    let pool = thread_pool(folder.threads)?;
    Ok(Path::Plain(Box::new(Plain::load(&folder.family, folder, &folder.limits, target, pool)?)))
}

/// A large tokenizer takes most of a second to read, so that happens meanwhile.
fn with_tokenizer(
    folder: &Folder,
    load: impl FnOnce() -> Result<Path>,
) -> Result<(Arc<FolderTokenizer>, Path)> {
    std::thread::scope(|scope| {
        let tokenizer = scope.spawn(|| folder.tokenizer());
        let path = load();
        Ok((tokenizer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, path?))
    })
}

fn prepare(folder: &Folder) -> Result<()> {
    if folder.config.format == Format::Mlx {
        return Err(EngineError::Invalid(
            "the model is in MLX's quantization; remove its `backend`, or set it to \"mlx\"".into(),
        ));
    }
    tell_candle(folder.threads);
    Ok(())
}

/// The variable is the only way to tell candle how far to split its work. Call this before CUDA starts.
#[allow(unsafe_code)]
pub fn tell_candle(threads: usize) {
    static ONCE: Once = Once::new();
    // SAFETY: Rust's own readers of the environment take a lock, and no C library is running yet.
    ONCE.call_once(|| unsafe { std::env::set_var("RAYON_NUM_THREADS", threads.to_string()) });
}

pub fn thread_pool(threads: usize) -> Result<ThreadPool> {
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("step-{index}"));
    pool.build().map_err(|error| EngineError::Failed(format!("cannot start {threads} threads: {error}")))
}
