use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_runtime::{About, Limits, LoadRequest, Loaded, SamplingDefaults, Vision};
use drover_shared::folder::{
    Bidirectional, Chat, Config, Family, GenerationConfig, Model, Scaling, Tower, TowerKind,
};

use crate::error::{Result, invalid};
use crate::source::{EMBEDDINGS, HEAD, mismatch};
use crate::{FolderTokenizer, Kept, Source, Weight, WeightSource};

/// A language model that the decoder can run. No weight has been read yet.
pub struct Folder {
    pub config: Config,
    pub family: Family,
    /// `None` too if the request wants no vision.
    pub tower: Option<Tower>,
    pub limits: Limits,
    pub threads: usize,
    source: Source,
    path: PathBuf,
    adapter: Option<PathBuf>,
    chat: Chat,
    generation: GenerationConfig,
}

impl Folder {
    pub fn open(request: &LoadRequest) -> Result<Self> {
        refuse_gguf_settings(request)?;
        let (path, adapter) = (PathBuf::from(&request.path), request.adapter.as_ref().map(PathBuf::from));
        let Model { config, weights, tower } = Model::open(&path)?;
        let mut family = Family::of(&config).map_err(|problem| problem.at(&path.join("config.json")))?;
        let source = Source::new(weights, config.language(), adapter.as_deref())?;
        // MLX's converters turn Qwen3.5's convolution round, and add the offset to its norms.
        if matches!(source.shape("model.layers.0.linear_attn.conv1d.weight").as_deref(), Some([_, _, 1])) {
            family.norm_offset = 0.0;
        }
        let tower = tower.filter(|_| request.vision);
        let mut limits = Limits::new(request, config.trained_context as usize);
        if let Some(TowerKind::Gemma { tokens, .. } | TowerKind::Unified { tokens, .. }) =
            tower.as_ref().map(|it| it.kind)
            && family.bidirectional_images != Bidirectional::Nowhere
        {
            limits.batch_tokens = limits.batch_tokens.max(tokens);
        }
        let count = family.layers.len();
        if source.has(&format!("model.layers.{count}.input_layernorm.weight")) {
            return Err(mismatch(&format!("the model has more layers than {count}")));
        }
        let folders = || std::iter::once(path.as_path()).chain(adapter.as_deref());
        Ok(Self {
            chat: Chat::read(folders())?,
            generation: GenerationConfig::read(folders())?,
            limits: Kept::limit(&family, limits, request.parallel as usize),
            tower,
            threads: request.threads.max(1) as usize,
            config,
            family,
            source,
            path,
            adapter,
        })
    }

    pub fn tokenizer(&self) -> Result<Arc<FolderTokenizer>> {
        let folders: Vec<&Path> =
            std::iter::once(self.path.as_path()).chain(self.adapter.as_deref()).collect();
        FolderTokenizer::open(&folders, &self.chat, &self.generation, self.config.vocabulary as usize)
            .map(Arc::new)
    }

    /// As it is stored.
    pub fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.source.shape(name)
    }

    /// `layout` names the form in which the engine saves its cache.
    pub fn loaded<E>(
        self,
        engine: E,
        layout: &str,
        tokenizer: Arc<FolderTokenizer>,
        vision: Option<Arc<dyn Vision>>,
    ) -> Loaded<E> {
        // LongRoPE's factors depend on the context.
        let has_long_rope = matches!(self.config.rope.scaling, Scaling::Long { .. });
        let cache_layout =
            format!("{layout} {:?} {:?}", has_long_rope.then_some(self.limits.context), self.limits.cuts);
        let GenerationConfig { temperature, top_k, top_p, min_p, repetition_penalty, .. } = self.generation;
        let (context, trained) = (self.limits.context, self.config.trained_context as usize);
        let too_long = (context > trained).then(|| {
            format!("the context is {context} tokens, but the model was trained on {trained}; expect nonsense past that")
        });
        let about = About {
            nudge_by_default: false,
            chat_templates: self.chat.templates.into_iter().collect(),
            special_tokens: self.chat.special_tokens.into_iter().collect(),
            sampling: SamplingDefaults { temperature, top_k, top_p, min_p, repetition_penalty },
            warnings: too_long.into_iter().collect(),
        };
        Loaded { engine, tokenizer, vision, limits: self.limits, about, cache_layout }
    }
}

impl WeightSource for Folder {
    fn weight(&self, name: &str, shape: &[usize]) -> Result<Weight> {
        self.source.weight(name, shape)
    }

    fn bias(&self, module: &str, outputs: usize) -> Result<Option<Weight>> {
        self.source.bias(module, outputs)
    }

    fn head(&self, shape: &[usize]) -> Result<Option<Weight>> {
        let source = &self.source;
        let tied = self.config.tied_embeddings.unwrap_or(!source.has(HEAD));
        // An adapter changes one of the two without the other.
        let is_own = !tied || source.is_adapted(HEAD) || source.is_adapted(EMBEDDINGS);
        let stored = if tied { EMBEDDINGS } else { HEAD };
        is_own.then(|| source.tied_weight(HEAD, stored, shape)).transpose()
    }
}

/// Why `architecture` cannot be loaded and what would work, for a worker's probe.
pub fn unsupported(architecture: &str) -> Option<String> {
    Family::unsupported(architecture).map(|problem| format!("it {problem}; {}", problem.hint()))
}

fn refuse_gguf_settings(request: &LoadRequest) -> Result<()> {
    let settings = [
        ("cache_type", !["", "f16"].contains(&request.cache_type.as_str())),
        ("cpu_moe", request.cpu_moe),
        ("gpu_layers", request.gpu_layers.is_some_and(|layers| layers > 0 || request.gpus > 0)),
    ];
    match settings.iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => Err(invalid(format!("`{key}` works only for GGUF models; remove it"))),
        None => Ok(()),
    }
}
