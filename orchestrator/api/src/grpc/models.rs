//! The `Models` service.

use drover_fleet::{ModelInfo, PlacementInfo, PullOptions, PullProgress, WorkerInfo};
use drover_proto::v1;
use drover_proto::v1::models_server::Models;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use super::auth::permit;
use crate::Service;
use crate::status::status;

pub(super) struct ModelsService(pub Service);

#[tonic::async_trait]
impl Models for ModelsService {
    type PullStream = BoxStream<'static, Result<v1::PullProgress, Status>>;

    async fn list(
        &self,
        _: Request<v1::ListModelsRequest>,
    ) -> Result<Response<v1::ListModelsResponse>, Status> {
        let fleet = self.0.fleet();
        let workers = fleet.workers().await;
        Ok(Response::new(v1::ListModelsResponse {
            models: fleet.models(&workers).await.map_err(status)?.into_iter().map(model).collect(),
            workers: workers.into_iter().map(worker).collect(),
            default_model: fleet.default_model().unwrap_or_default().to_owned(),
            http_address: self.0.0.http_address.get().map(ToString::to_string).unwrap_or_default(),
        }))
    }

    async fn show(&self, call: Request<v1::ShowRequest>) -> Result<Response<v1::ShowResponse>, Status> {
        let (fleet, is_admin) = (self.0.fleet(), permit(&call)?.access().admin);
        let (info, placed) = fleet.show(&call.get_ref().model, is_admin).await.map_err(status)?;
        let files = info.files.as_deref();
        Ok(Response::new(v1::ShowResponse {
            path: files.map(|files| files.path.to_string_lossy().into()).unwrap_or_default(),
            architecture: files.map(|files| files.architecture.clone()).unwrap_or_default(),
            parameters: files.map_or(0, |files| files.parameters),
            quantization: files.and_then(|files| files.quantization.clone()).unwrap_or_default(),
            trained_context: files.map_or(0, |files| files.trained_context),
            tool_format: info.template.as_ref().map(|(_, format)| format.to_string()).unwrap_or_default(),
            system: info.config.defaults.system.clone().unwrap_or_default(),
            placement_problem: placed.as_ref().err().map(ToString::to_string).unwrap_or_default(),
            placement: placed.ok().map(placement),
            model: Some(model(info)),
        }))
    }

    async fn pull(&self, call: Request<v1::PullRequest>) -> Result<Response<Self::PullStream>, Status> {
        let (permit, v1::PullRequest { model, dry_run, refresh }) = (permit(&call)?, call.into_inner());
        let pull = self.0.pull(&permit, model, PullOptions { dry_run, refresh }).map_err(status)?;
        Ok(Response::new(pull.map_ok(progress).map_err(status).boxed()))
    }

    async fn load(&self, call: Request<v1::LoadRequest>) -> Result<Response<v1::LoadResponse>, Status> {
        let (model, workers) = self.0.load(&permit(&call)?, &call.get_ref().model).await.map_err(status)?;
        Ok(Response::new(v1::LoadResponse { model, workers: workers.into_iter().map(worker).collect() }))
    }

    async fn unload(&self, call: Request<v1::UnloadRequest>) -> Result<Response<v1::UnloadResponse>, Status> {
        let stopped = self.0.unload(&permit(&call)?, &call.get_ref().model).await.map_err(status)?;
        Ok(Response::new(v1::UnloadResponse { stopped: stopped as u32 }))
    }

    async fn remove(&self, call: Request<v1::RemoveRequest>) -> Result<Response<v1::RemoveResponse>, Status> {
        let v1::RemoveRequest { model, dry_run } = call.get_ref();
        let (model, freed_bytes) = self.0.remove(&permit(&call)?, model, *dry_run).await.map_err(status)?;
        Ok(Response::new(v1::RemoveResponse { model, freed_bytes }))
    }
}

fn model(info: ModelInfo) -> v1::Model {
    v1::Model {
        name: info.name,
        source: info.source,
        backend: info.backend.map(|format| format.to_string()).unwrap_or_default(),
        downloaded: info.downloaded,
        size_bytes: info.size_bytes,
        context: info.context.unwrap_or(0),
        state: info.state.into(),
        aliases: info.aliases,
        capabilities: info.capabilities.into_iter().map(Into::into).collect(),
        problem: info.problem.unwrap_or_default(),
    }
}

fn placement(info: PlacementInfo) -> v1::Placement {
    let PlacementInfo { devices, memory_bytes, context, parallel, evicts, warnings } = info;
    v1::Placement { devices, memory_bytes, context, parallel, evicts, warnings }
}

fn worker(info: WorkerInfo) -> v1::Worker {
    v1::Worker {
        model: info.model,
        backend: info.backend.to_string(),
        pid: info.pid.unwrap_or(0),
        state: info.state.into(),
        devices: info.devices,
        memory_bytes: info.memory_bytes,
        context: info.context,
        cache_tokens: info.cache_tokens,
        active: info.active,
        parallel: info.parallel,
        expires_in_seconds: info.expires_in.map(|time| time.as_secs()),
        warnings: info.warnings,
        tool_warnings: info.tool_warnings,
    }
}

fn progress(progress: PullProgress) -> v1::PullProgress {
    v1::PullProgress {
        file: progress.file,
        completed_bytes: progress.completed_bytes,
        total_bytes: progress.total_bytes,
        done: progress.done.is_some(),
        model: progress.done.unwrap_or_default(),
    }
}
