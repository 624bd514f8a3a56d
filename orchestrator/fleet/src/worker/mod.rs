//! One worker, from its start to its handshake.

mod process;
pub(crate) mod program;
mod watchdog;

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use drover_chat::{Error, ErrorKind, Template, TemplateSource};
use drover_proto::MAX_MESSAGE_BYTES;
use drover_proto::worker::worker_client::WorkerClient;
use drover_proto::worker::{Handshake, LoadRequest, StatusRequest, StatusResponse};
use drover_shared::Task;
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::config::FleetSettings;
use crate::placement::Placement;
use crate::spec::Spec;
pub(crate) use process::{Death, Process};

pub(crate) type Client = WorkerClient<Channel>;

/// How long a worker whose call failed gets to finish dying, before we ask whether it is well.
const DYING: Duration = Duration::from_millis(500);
const ANSWERING: Duration = Duration::from_millis(500);
const SAVING: Duration = Duration::from_secs(10);

/// A worker that has loaded its model.
pub(crate) struct Worker {
    pub process: Process,
    pub client: Client,
    pub handshake: Handshake,
    /// A model without a usable template can still continue a raw prompt.
    pub template: Result<Template, Error>,
    /// Until a turn has had tools, nobody is warned about them.
    has_had_tools: AtomicBool,
}

#[derive(Clone, Debug)]
pub(crate) struct LoadFailure {
    pub error: Error,
    pub cause: LoadCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoadCause {
    OutOfMemory,
    /// It died without giving a reason, so another try may work.
    Crash,
    /// Another try would end the same way.
    Final,
}

pub(crate) fn spawn(spec: &Spec, placement: &Placement) -> Result<(Process, UnixStream), Error> {
    Process::spawn(&spec.program, &spec.name, &placement.gpu_uuids().join(","))
}

impl Worker {
    /// On failure the process has ended, and its memory is free.
    pub async fn load(
        (process, socket): (Process, UnixStream),
        spec: &Spec,
        placement: &Placement,
        current_settings: impl Fn() -> FleetSettings + Send + Sync + 'static,
        prompt_cache_memory: u64,
    ) -> Result<Self, LoadFailure> {
        let settings = current_settings();
        let loading = async {
            let mut client = connect(socket).await.map_err(|error| Status::unavailable(error.to_string()))?;
            tokio::spawn(watchdog::watch(spec.name.clone(), process.clone(), client.clone(), move || {
                current_settings().stall_timeout
            }));
            let request = LoadRequest {
                prompt_cache_memory,
                prompt_cache_disk: settings.prompt_cache_disk,
                prompt_cache_folder: settings.prompt_cache_folder.to_string_lossy().into_owned(),
                ..load_request(spec, placement)
            };
            let handshake = client.load(request).await?.into_inner();
            Ok::<_, Status>((client, handshake))
        };
        let failure = |cause, problem: String, hint: &str| {
            let kind =
                if cause == LoadCause::OutOfMemory { ErrorKind::NoRoom } else { ErrorKind::LoadFailed };
            let error =
                Error::new(kind, format!("model '{}' failed to load: {problem}", spec.name)).hint(hint);
            LoadFailure { error, cause }
        };
        let Ok(loaded) = tokio::time::timeout(settings.load_timeout, loading).await else {
            process.kill(format!("took over {}", humantime::format_duration(settings.load_timeout)));
            let hint = "raise `[fleet] load_timeout` if the disk is slow";
            return Err(failure(LoadCause::Final, process.death().await.report(), hint));
        };
        let status = match loaded {
            Ok((client, handshake)) => {
                let source = template_source(spec, &handshake);
                let template = crate::blocking(move || Template::new(source)).await.flatten();
                let template = template.map_err(|error| spec.config.explain(error));
                return Ok(Self { process, client, handshake, template, has_had_tools: false.into() });
            }
            Err(status) => status,
        };

        const MEMORY: &str = "free some memory, or choose a smaller quantization or `context`";
        const FILES: &str =
            "check the model's files and its config; DROVER_LOG=debug shows the worker's whole log";
        if is_broken_connection(&status) {
            let death = end(&process, "closed its connection").await;
            return Err(match death.killed_from_outside || death.out_of_memory {
                true => failure(LoadCause::OutOfMemory, death.report(), MEMORY),
                false => failure(LoadCause::Crash, death.report(), FILES),
            });
        }
        process.kill("could not load the model");
        let (log, reason) = (process.death().await.log, status.message());
        let problem =
            if log.is_empty() { reason.to_owned() } else { format!("{reason}\nIts log ends:\n{log}") };
        Err(match status.code() {
            Code::ResourceExhausted => failure(LoadCause::OutOfMemory, problem, MEMORY),
            _ => failure(LoadCause::Final, problem, FILES),
        })
    }

    /// After a call has failed: how the worker died, or `None` if it lives on.
    pub async fn died(&self, status: &Status) -> Option<Death> {
        if !is_broken_connection(status) {
            if let Ok(death) = tokio::time::timeout(DYING, self.process.death()).await {
                return Some(death);
            }
            if self.client.clone().status(StatusRequest {}).await.is_ok() {
                return None;
            }
        }
        Some(end(&self.process, "closed its connection").await)
    }

    /// Waits a short while for its idle prefixes to reach the disk.
    pub async fn finish_saving(&self) {
        let saved = async {
            while self.status().await.is_some_and(|it| it.is_saving || it.running + it.waiting > 0) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = tokio::time::timeout(SAVING, saved).await;
    }

    /// `None` from a frozen worker, which is the watchdog's business.
    pub async fn status(&self) -> Option<StatusResponse> {
        let status = tokio::time::timeout(ANSWERING, self.client.clone().status(StatusRequest {})).await;
        Some(status.ok()?.ok()?.into_inner())
    }

    pub fn warnings(&self) -> Vec<String> {
        let template = match &self.template {
            Ok(_) if self.has_had_tools.load(Ordering::Relaxed) => self.tool_warnings().to_vec(),
            Ok(_) => Vec::new(),
            Err(_) if self.handshake.embedding_dimensions > 0 => Vec::new(),
            Err(error) => vec![error.to_string()],
        };
        self.handshake.warnings.iter().cloned().chain(template).collect()
    }

    pub fn tool_warnings(&self) -> &[String] {
        self.template.as_ref().map_or(&[], Template::warnings)
    }

    /// Logs the warnings about tools, once.
    pub fn saw_tools(&self, model: &str) {
        if !self.has_had_tools.swap(true, Ordering::Relaxed) {
            self.tool_warnings().iter().for_each(|warning| tracing::warn!(model, "{warning}"));
        }
    }
}

/// A status that the worker itself sent has no source.
fn is_broken_connection(status: &Status) -> bool {
    std::error::Error::source(status).is_some()
        || matches!(status.code(), Code::Unavailable | Code::Cancelled)
}

/// Lets a dying process give its own exit status, and kills one that lingers.
async fn end(process: &Process, reason: &str) -> Death {
    if tokio::time::timeout(DYING * 4, process.death()).await.is_err() {
        process.kill(reason);
    }
    process.death().await
}

async fn connect(socket: UnixStream) -> Result<Client, Box<dyn std::error::Error + Send + Sync>> {
    socket.set_nonblocking(true)?;
    let mut socket = Some(tokio::net::UnixStream::from_std(socket)?);
    let connector = tower::service_fn(move |_| {
        std::future::ready(socket.take().map(TokioIo::new).ok_or("the worker's connection has closed"))
    });
    let channel = Endpoint::from_static("http://worker").connect_with_connector(connector).await?;
    Ok(WorkerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

fn load_request(spec: &Spec, placement: &Placement) -> LoadRequest {
    let config = &spec.config;
    let on_gpus: u32 = placement.gpus.iter().map(|gpu| gpu.layers).sum();
    let gpu_layers = if placement.cpu_layers > 0 { Some(on_gpus) } else { config.gpu_layers };
    let last = placement.gpus.len().saturating_sub(1);
    // llama.cpp counts the output head as one more layer, the last.
    let split =
        placement.gpus.iter().enumerate().map(|(at, gpu)| (gpu.layers + u32::from(at == last)) as f32);
    LoadRequest {
        context: placement.size.context,
        cache_tokens: placement.size.cache_tokens,
        first_cache_tokens: placement.first_cache_tokens,
        parallel: placement.size.parallel,
        batch_tokens: placement.size.batch_tokens,
        gpus: if placement.unified.is_some() { 1 } else { placement.gpus.len() as u32 },
        gpu_layers: gpu_layers.filter(|layers| *layers > 0).map(|layers| layers.saturating_add(1)),
        tensor_split: if last > 0 { split.collect() } else { Vec::new() },
        cpu_expert_layers: placement.cpu_expert_layers,
        ..model_request(spec)
    }
}

/// The part of a load that does not depend on its placement.
pub(crate) fn model_request(spec: &Spec) -> LoadRequest {
    let (config, text) = (&spec.config, |path: &PathBuf| path.to_string_lossy().into_owned());
    LoadRequest {
        path: text(&spec.path),
        adapter: config.adapter.as_ref().map(text),
        draft: spec.draft.as_ref().map(text),
        vision: config.vision != Some(false),
        projector: spec.projector.as_ref().map(text),
        projector_was_found: config.projector.is_none(),
        embeds: !spec.task.generates(),
        reranks: spec.task == Task::Rerank,
        threads: config.threads.unwrap_or(0),
        cache_type: config.cache_type.map(|kind| kind.to_string()).unwrap_or_default(),
        cpu_moe: config.cpu_moe,
        speculation: config.speculation,
        flash_attention: config.flash_attention,
        ..LoadRequest::default()
    }
}

fn template_source(spec: &Spec, handshake: &Handshake) -> TemplateSource {
    TemplateSource {
        templates: match &spec.template {
            Some(own) => [("default".to_owned(), own.clone())].into(),
            None => handshake.chat_templates.clone(),
        },
        special_tokens: handshake.special_tokens.clone(),
        reserved: handshake.reserved.iter().map(|token| (token.text.clone(), token.id)).collect(),
        tool_format: spec.config.tool_format,
    }
}
