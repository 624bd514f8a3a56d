use std::io;
use std::path::{Path, PathBuf};

use crate::folder::ARCHITECTURES;

/// Why a path is not a model that can be loaded. [`FileError::hint`] gives the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {problem}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub problem: Problem,
}

/// Each message continues a sentence that begins with the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("does not exist")]
    Missing,
    #[error("is missing: it is one of the model's {count} shards")]
    MissingShard { count: usize },
    #[error("has no {0}")]
    Lacks(&'static str),
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("is cut off: it has {length} bytes and needs at least {needed}")]
    CutOff { length: u64, needed: u64 },
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("is invalid: {0}")]
    BadConfig(String),
    #[error("is a Git LFS pointer, not the file that it stands for")]
    LfsPointer,
    #[error("holds PyTorch weights, which are not supported")]
    PyTorch,
    #[error("is a LoRA adapter, not a whole model")]
    Adapter { base: Option<String> },
    #[error("is quantized with {0}, which is not supported")]
    Quantization(String),
    #[error("uses {0}, which is not supported")]
    Unsupported(String),
    #[error("has the architecture `{0}`, which is not supported in a safetensors folder")]
    Architecture(String),
    #[error("uses the RoPE type `{0}`, which is not supported")]
    Rope(String),
    #[error("holds several models: {}", .0.join(", "))]
    SeveralModels(Vec<String>),
    #[error("is not a supported model: {0}")]
    NotAModel(String),
}

impl FileError {
    /// What the user can do about it.
    pub fn hint(&self) -> String {
        self.problem.hint()
    }

    /// Whether nothing is at the path, as opposed to something unusable.
    pub fn is_missing(&self) -> bool {
        self.problem == Problem::Missing
    }

    pub(crate) fn io(path: &Path, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Problem::Missing,
            _ => Problem::Unreadable(error.to_string()),
        }
        .at(path)
    }
}

impl Problem {
    pub fn at(self, path: &Path) -> FileError {
        FileError { path: path.to_owned(), problem: self }
    }

    pub fn hint(&self) -> String {
        match self {
            Self::Missing => "check the path, or download a model with `drover pull owner/repo`",
            Self::MissingShard { .. } => "put every shard in the same folder; `drover pull` fetches them all",
            Self::Lacks(_) => {
                "copy that file from the model's repository, or fetch it all with `drover pull`"
            }
            Self::Unreadable(_) => {
                "check that the account that runs Drover may read it and the folders above it"
            }
            Self::CutOff { .. } => "the download or copy did not finish; fetch the file again",
            Self::Damaged(_) => "download or convert the file again",
            Self::BadConfig(_) => "correct the file, or download it again",
            Self::LfsPointer => {
                "run `git lfs pull` in that repository, or fetch the model with `drover pull`"
            }
            Self::PyTorch => {
                "use a safetensors or GGUF build of the model; `save_pretrained` in transformers converts it"
            }
            Self::Adapter { base } => {
                let base = base.as_deref().map(|name| format!(" ({name})")).unwrap_or_default();
                return format!(
                    "in the config, give its base model{base} as `source` and this one's path as `adapter`"
                );
            }
            Self::Quantization(_) => {
                "use a GGUF build of the model, such as Q4_K_M, or its FP8 or unquantized safetensors"
            }
            Self::Unsupported(_) => "use a current GGUF build of the model, such as Q4_K_M",
            Self::Architecture(_) => {
                return format!("use a GGUF build of the model, or one of {}", ARCHITECTURES.join(", "));
            }
            Self::Rope(_) => "use a GGUF build of the model, or linear, dynamic, llama3, yarn or longrope",
            Self::SeveralModels(_) => "give the path of one of them",
            Self::NotAModel(_) => {
                "give a language model's GGUF file, or a folder with config.json and .safetensors files"
            }
        }
        .to_owned()
    }
}
