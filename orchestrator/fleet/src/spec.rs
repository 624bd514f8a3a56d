//! Everything that must be known of a model before it can be placed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_chat::{Error, ErrorKind};
use drover_shared::{FileError, Format, Plan, Task, gguf};

use crate::config::ModelConfig;
use crate::machine::WorkerDevice;
use crate::worker::{self, program};

const MAX_TEMPLATE_BYTES: u64 = 1 << 20;

/// Tells a model from the one that had its name before a reload.
pub(crate) type ModelId = u64;

/// A model whose files were checked, and whose worker was found and says that it can run them.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub id: ModelId,
    pub name: String,
    pub config: Arc<ModelConfig>,
    pub format: Format,
    pub path: PathBuf,
    pub draft: Option<PathBuf>,
    pub projector: Option<PathBuf>,
    pub task: Task,
    /// What its worker says that it would take.
    pub plan: Plan,
    /// Zero when only the worker knows.
    pub trained_context: u32,
    pub program: PathBuf,
    pub accelerator: Option<Accelerator>,
    /// The GPUs that its worker sees, and why it cannot use them.
    pub devices: Vec<WorkerDevice>,
    pub gpu_problem: Option<String>,
    /// Of its files, when they were read.
    pub fingerprint: String,
    /// The text of the config's `chat_template`.
    pub template: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Accelerator {
    Cuda,
    Metal,
}

impl Spec {
    pub async fn read(
        id: ModelId,
        name: &str,
        config: &Arc<ModelConfig>,
        (path, draft): (PathBuf, Option<PathBuf>),
        workers: &Path,
    ) -> Result<Self, Error> {
        let inspected = crate::blocking({
            let (path, config) = (path.clone(), Arc::clone(config));
            move || {
                let files = drover_shared::inspect(&path);
                let projector = files.as_ref().ok().and_then(|files| config.projector_for(files));
                let projector = projector.map(|path| gguf::check_projector(&path).map(|()| path)).transpose();
                (files, projector, draft.map(|draft| (drover_shared::inspect(&draft), draft)))
            }
        });
        let (inspected, projector, draft) = inspected.await?;
        // A worker of the user's own may read files that we cannot.
        let is_opaque = |error: &FileError| config.worker.is_some() && !error.is_missing();
        let (found, path, architecture, task, trained_context) = match inspected {
            Ok(files) => {
                (files.backend(), files.path, Some(files.architecture), files.task, files.trained_context)
            }
            Err(error) if is_opaque(&error) => {
                (config.backend.unwrap_or(Format::Gguf), path, None, Task::Generate, 0)
            }
            Err(error) => return Err(file_error(&error)),
        };
        let format = config.backend.unwrap_or(found);
        let misconfigured = |problem: String, hint: String| {
            Err(Error::new(ErrorKind::LoadFailed, format!("model '{name}' {problem}")).hint(hint))
        };
        if (format == Format::Gguf) != (found == Format::Gguf) {
            let hint = "remove `backend`, which is detected from the files".into();
            return misconfigured(format!("has `backend = \"{format}\"`, but its files are {found}"), hint);
        }
        if let Some(key) = config.gguf_only_key(format).filter(|_| format != Format::Gguf) {
            let hint = format!("remove `{key}`, or use a GGUF build of the model");
            return misconfigured(format!("is {format}, but sets `{key}`, which is for GGUF only"), hint);
        }
        let draft = match draft {
            Some((Ok(files), _))
                if !task.generates()
                    || !files.task.generates()
                    || (files.format == Format::Gguf) != (format == Format::Gguf) =>
            {
                let problem = format!("cannot have {} as its `draft`", files.path.display());
                return misconfigured(problem, format!("both must be {format} models that write text"));
            }
            Some((Ok(files), _)) => Some(files.path),
            Some((Err(error), _)) if !is_opaque(&error) => {
                return misconfigured(
                    format!("has a `draft` that cannot be read: {error}"),
                    error.hint().to_string(),
                );
            }
            other => other.map(|(_, path)| path),
        };
        let projector = match projector {
            Ok(projector) => projector,
            Err(error) => {
                let hint = "name the model's `mmproj` file, or remove `projector`".into();
                return misconfigured(format!("has a `projector` that cannot be read: {error}"), hint);
            }
        };
        let program = program::find(workers, format, config.worker.as_deref())?;
        let spec = Self {
            template: read_template(config.chat_template.as_deref()).await?,
            fingerprint: fingerprint(&path).await?,
            id,
            name: name.to_owned(),
            config: Arc::clone(config),
            format,
            path,
            draft,
            projector,
            task,
            plan: Plan::default(),
            trained_context,
            program,
            accelerator: None,
            devices: Vec::new(),
            gpu_problem: None,
        };
        let (probe, plan) = tokio::join!(
            program::probe(&spec.program, name, architecture.as_deref(), spec.wants_gpu()),
            program::plan(&spec.program, name, worker::model_request(&spec)),
        );
        let program::Probe { accelerator, devices, problem: gpu_problem, .. } = probe?;
        Ok(Self { plan: plan?, accelerator, devices, gpu_problem, ..spec })
    }

    pub async fn is_stale(&self) -> bool {
        fingerprint(&self.path).await.is_ok_and(|present| present != self.fingerprint)
    }

    /// False when the config asks for the CPU.
    pub fn wants_gpu(&self) -> bool {
        self.config.gpu_layers != Some(0)
            && self.config.devices.as_ref().is_none_or(|devices| !devices.is_empty())
    }
}

pub(crate) fn file_error(error: &FileError) -> Error {
    let kind = if error.is_missing() { ErrorKind::NotFound } else { ErrorKind::LoadFailed };
    Error::new(kind, error.to_string()).hint(error.hint())
}

async fn fingerprint(path: &Path) -> Result<String, Error> {
    let path = path.to_owned();
    crate::blocking(move || drover_shared::fingerprint(&path)).await
}

pub(crate) fn read_template_file(path: &Path) -> std::io::Result<String> {
    let metadata = std::fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_TEMPLATE_BYTES {
        return Err(std::io::Error::other("it must be a file of at most 1 MiB"));
    }
    std::fs::read_to_string(path)
}

async fn read_template(path: Option<&Path>) -> Result<Option<String>, Error> {
    let Some(path) = path else { return Ok(None) };
    let owned = path.to_owned();
    match crate::blocking(move || read_template_file(&owned)).await? {
        // Jinja itself reads any line ending as a newline.
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))),
        Err(error) => Err(Error::new(
            ErrorKind::LoadFailed,
            format!("cannot read the template {}: {error}", path.display()),
        )
        .hint("correct the model's `chat_template`, or remove it to use the model's own")),
    }
}
