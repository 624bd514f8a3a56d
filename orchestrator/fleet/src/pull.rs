//! Pulling a model by any of its names, after checking that a worker can run it.

use std::sync::Arc;

use drover_chat::{Error, ErrorKind};
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::catalog::Catalog;
use crate::config::Source;
use crate::hub;
use crate::spec::file_error;
use crate::worker::program;

#[derive(Clone, Copy, Debug, Default)]
pub struct PullOptions {
    /// Report the sizes and fetch nothing.
    pub dry_run: bool,
    /// Ask the hub even about a model that is on disk.
    pub refresh: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PullProgress {
    pub file: String,
    pub completed_bytes: u64,
    pub total_bytes: u64,
    /// Set on the last item: the name that requests should use.
    pub done: Option<String>,
}

/// Pulls the model, and then its draft.
pub(crate) fn pull(
    catalog: Arc<Catalog>,
    model: String,
    options: PullOptions,
) -> BoxStream<'static, Result<PullProgress, Error>> {
    Box::pin(async_stream::try_stream! {
        let mut download = pull_one(Arc::clone(&catalog), model.clone(), options);
        while let Some(progress) = download.next().await.transpose()? {
            let wants_draft = progress.done.is_some() && !options.dry_run && !catalog.is_remote(&model);
            let entry = if wants_draft { catalog.resolve(&model).await?.ok() } else { None };
            if let Some(Source::Hub(draft)) = entry.and_then(|entry| entry.config.draft.clone()) {
                let mut download = pull_one(Arc::clone(&catalog), draft.to_string(), options);
                while let Some(progress) = download.next().await.transpose()?.filter(|it| it.done.is_none()) {
                    yield progress;
                }
            }
            yield progress;
        }
    })
}

fn pull_one(
    catalog: Arc<Catalog>,
    model: String,
    options: PullOptions,
) -> BoxStream<'static, Result<PullProgress, Error>> {
    let done = |name: String, completed_bytes, total_bytes| PullProgress {
        file: String::new(),
        completed_bytes,
        total_bytes,
        done: Some(name),
    };
    Box::pin(async_stream::try_stream! {
        if catalog.is_remote(&model) {
            yield done(model, 0, 0);
            return;
        }
        let (entry, source) = match catalog.resolve(&model).await.map_err(only_from_the_hub)? {
            Ok(entry) => (Some(Arc::clone(&entry)), entry.config.source.clone()),
            Err(source) => (None, source),
        };
        let name = entry.as_ref().map(|entry| entry.name.clone());
        let (hub, workers) = (&catalog.shelf.hub, &catalog.shelf.workers);
        let Source::Hub(wanted) = source else {
            yield done(name.unwrap_or(model), 0, 0);
            return;
        };
        let (cache, asked) = (hub.clone(), wanted.clone());
        let on_disk = move || cache.cached(&asked).map(|(full, path)| (full, drover_shared::inspect(&path)));
        let on_disk = crate::blocking(on_disk).await?;
        // What is on disk is used as it is, so that a model works offline and never changes unasked.
        let plan = if on_disk.is_none() || options.refresh { hub.plan(&wanted).await } else { Err(hub::Error::Offline) };
        if let (Err(hub::Error::Offline | hub::Error::Unavailable { .. }), Some((full, files))) = (&plan, on_disk) {
            let size = files.map_err(|error| file_error(&error))?.size_bytes;
            yield done(name.unwrap_or_else(|| full.to_string()), size, size);
            return;
        }

        let plan = plan?;
        let (name, total) = (name.unwrap_or_else(|| plan.name.to_string()), plan.total_bytes);
        let config = entry.map(|entry| Arc::clone(&entry.config)).unwrap_or_default();
        let worker = program::find(workers, config.backend.unwrap_or(plan.format), config.worker.as_deref())?;
        program::probe(&worker, &name, plan.architecture.as_deref(), false).await?;
        if options.dry_run {
            yield done(name, plan.present_bytes, total);
            return;
        }
        let mut download = hub.pull(plan);
        while let Some(progress) = download.next().await {
            let hub::Progress { file, completed_bytes, total_bytes } = progress?;
            yield PullProgress { file, completed_bytes, total_bytes, done: None };
        }
        catalog.forget_short_name(&wanted);
        yield done(name, total, total);
    })
}

/// Such a name is often one from Ollama's registry.
fn only_from_the_hub(error: Error) -> Error {
    let hint = "Drover downloads from Hugging Face: name the model as `owner/repo[:QUANT]`, \
        such as `unsloth/Qwen3.5-4B-GGUF:Q4_K_M`";
    if error.kind == ErrorKind::NotFound { error.hint(hint) } else { error }
}

impl From<hub::Error> for Error {
    fn from(error: hub::Error) -> Self {
        let kind = match error.code() {
            tonic::Code::NotFound => ErrorKind::NotFound,
            tonic::Code::PermissionDenied => ErrorKind::PermissionDenied,
            tonic::Code::InvalidArgument => ErrorKind::InvalidRequest,
            tonic::Code::ResourceExhausted => ErrorKind::NoRoom,
            tonic::Code::FailedPrecondition => ErrorKind::LoadFailed,
            _ => ErrorKind::Upstream,
        };
        Self::new(kind, error.to_string()).hint(error.hint())
    }
}
