use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_shared::Problem;
use tonic::Code;

/// Why a model could not be fetched. [`Error::hint`] gives the remedy.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no home folder to keep models in")]
    NoHome,
    #[error("{0:?} is not an HTTP address of a model hub")]
    BadEndpoint(String),
    #[error("HF_HUB_OFFLINE is set, so nothing can be downloaded")]
    Offline,
    #[error("the hub has no repository {repo}, or it is private")]
    NotFound { repo: String },
    #[error("access to {repo} is restricted")]
    Gated { repo: String, has_token: bool },
    #[error("the Hugging Face token was not accepted")]
    BadToken,
    #[error("{repo} has no GGUF file for {quant}")]
    NoSuchQuant { repo: String, quant: String, available: Vec<String> },
    #[error("{repo} holds several models")]
    Ambiguous { repo: String, choices: Vec<String> },
    #[error("{what} {problem}")]
    Unusable { what: String, problem: Problem },
    #[error("the download needs {} more in {}, where {} is free", size(*needed), folder.display(), size(*free))]
    NoSpace { folder: PathBuf, needed: u64, free: u64 },
    #[error("the disk filled up while writing {}", path.display())]
    DiskFull { path: PathBuf },
    #[error("cannot write {}: {reason}", path.display())]
    Disk { path: PathBuf, reason: String },
    #[error("the hub is not answering: {reason}")]
    Unavailable { reason: String, retry_after: Option<Duration> },
    #[error("{file} arrived damaged: it does not match the size and hash that the hub lists")]
    Corrupt { file: String },
    #[error("the hub's answer makes no sense: {0}")]
    BadAnswer(String),
    #[error("the download was interrupted")]
    Interrupted,
}

impl Error {
    /// What the user can do about it.
    pub fn hint(&self) -> String {
        const LOG_IN: &str = "set HF_TOKEN where Drover runs, or log in with `hf auth login`";
        match self {
            Self::NoHome => "set `models_dir` under [server], or HF_HOME".into(),
            Self::BadEndpoint(_) | Self::BadAnswer(_) => "check HF_ENDPOINT and any proxy".into(),
            Self::Offline => "unset it, or use a model that `drover ls` shows".into(),
            Self::NotFound { .. } => format!("check the spelling; for a private repository, {LOG_IN}"),
            Self::Gated { has_token: false, .. } => format!("accept its terms on its page, then {LOG_IN}"),
            Self::Gated { .. } => {
                "accept its terms on its page, with the account that the token belongs to".into()
            }
            Self::BadToken => format!("make a new token and {LOG_IN}"),
            Self::NoSuchQuant { repo, available, .. } if available.is_empty() => {
                format!("it has no GGUF files at all: name it as {repo}, or find a GGUF build of it")
            }
            Self::NoSuchQuant { available, .. } => format!("it has {}", available.join(", ")),
            Self::Ambiguous { repo, choices } => format!("write {repo}: and one of {}", choices.join(", ")),
            Self::Unusable { problem: Problem::Lacks(_) | Problem::MissingShard { .. }, .. } => {
                "use another repository's build of the model, such as a GGUF one".into()
            }
            Self::Unusable { problem, .. } => problem.hint(),
            Self::NoSpace { .. } => {
                "free some space, pick a smaller quantization, or set `models_dir`".into()
            }
            Self::DiskFull { .. } => "free some space and pull again; what has arrived is kept".into(),
            Self::Disk { .. } => "let the account that runs Drover write there, or set `models_dir`".into(),
            Self::Unavailable { .. } => "check the network and pull again; what has arrived is kept".into(),
            Self::Corrupt { .. } => {
                "pull again; if it repeats, a proxy or mirror is changing the file".into()
            }
            Self::Interrupted => "pull again; what has arrived is kept".into(),
        }
    }

    /// The gRPC status that fits.
    pub fn code(&self) -> Code {
        match self {
            Self::NotFound { .. } | Self::NoSuchQuant { .. } => Code::NotFound,
            Self::Gated { .. } | Self::BadToken => Code::PermissionDenied,
            Self::Ambiguous { .. } => Code::InvalidArgument,
            Self::NoSpace { .. } | Self::DiskFull { .. } => Code::ResourceExhausted,
            Self::Unavailable { .. } | Self::BadAnswer(_) | Self::Interrupted => Code::Unavailable,
            Self::Corrupt { .. } => Code::DataLoss,
            Self::NoHome
            | Self::BadEndpoint(_)
            | Self::Offline
            | Self::Unusable { .. }
            | Self::Disk { .. } => Code::FailedPrecondition,
        }
    }

    pub(super) fn disk(path: &Path, error: &io::Error) -> Self {
        let path = path.to_owned();
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull { path },
            _ => Self::Disk { path, reason: error.to_string() },
        }
    }

    pub(super) fn network(error: reqwest::Error) -> Self {
        // Only the host is shown: a download's address carries a signature.
        let host =
            error.url().and_then(|url| url.host_str()).map(|host| format!(" ({host})")).unwrap_or_default();
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self::Unavailable { reason: format!("{cause}{host}"), retry_after: None }
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}
