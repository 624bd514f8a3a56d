//! The `Runs` service.

use drover_chat::Error;
use drover_proto::v1::run_event::Item;
use drover_proto::v1::{self, runs_server};
use drover_runs::{MAX_LISTED, Numbered, Run, RunId};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use super::auth::permit;
use super::event;
use crate::Service;
use crate::status::status;

pub(super) struct RunsService(pub Service);

#[tonic::async_trait]
impl runs_server::Runs for RunsService {
    type AttachStream = BoxStream<'static, Result<v1::RunEvent, Status>>;

    async fn list(
        &self,
        call: Request<v1::ListRunsRequest>,
    ) -> Result<Response<v1::ListRunsResponse>, Status> {
        let v1::ListRunsRequest { after, limit } = call.get_ref();
        if *limit as usize > MAX_LISTED {
            return Err(status(Error::invalid("limit", format!("`limit` must be at most {MAX_LISTED}"))));
        }
        let after = (!after.is_empty()).then(|| id(after)).transpose()?;
        let limit = if *limit == 0 { 100 } else { *limit };
        let runs = self.0.0.runs.list(permit(&call)?.caller(), after, limit + 1).await.map_err(status)?;
        let has_more = runs.len() > limit as usize;
        let runs = runs.into_iter().take(limit as usize).map(run).collect();
        Ok(Response::new(v1::ListRunsResponse { runs, has_more }))
    }

    async fn get(&self, call: Request<v1::RunRequest>) -> Result<Response<v1::Run>, Status> {
        let found = self.0.0.runs.get(permit(&call)?.caller(), &id(&call.get_ref().id)?).await;
        found.map(run).map(Response::new).map_err(status)
    }

    async fn attach(&self, call: Request<v1::AttachRequest>) -> Result<Response<Self::AttachStream>, Status> {
        let first = call.get_ref().after.map_or(0, |after| after.saturating_add(1));
        let events = self.0.0.runs.attach(permit(&call)?.caller(), &id(&call.get_ref().id)?, first).await;
        Ok(Response::new(events.map_err(status)?.map_ok(numbered).map_err(status).boxed()))
    }

    async fn cancel(&self, call: Request<v1::RunRequest>) -> Result<Response<v1::Run>, Status> {
        let ended = self.0.0.runs.cancel(permit(&call)?.caller(), &id(&call.get_ref().id)?).await;
        ended.map(run).map(Response::new).map_err(status)
    }

    async fn delete(&self, call: Request<v1::RunRequest>) -> Result<Response<v1::DeleteRunResponse>, Status> {
        self.0.0.runs.delete(permit(&call)?.caller(), &id(&call.get_ref().id)?).await.map_err(status)?;
        Ok(Response::new(v1::DeleteRunResponse {}))
    }
}

fn id(text: &str) -> Result<RunId, Status> {
    RunId::parse(text).map_err(status)
}

fn run(run: Run) -> v1::Run {
    v1::Run {
        id: run.id.to_string(),
        status: run.status.label().into(),
        api: run.api,
        model: run.model,
        title: run.title,
        background: run.background,
        session_id: run.session_id,
        created_ms: run.created_ms,
        ended_ms: run.ended_ms,
        events: run.events,
        approval_id: run.approval_id,
        usage: run.usage.map(event::usage),
        error: run.error.map(error),
    }
}

fn numbered(Numbered { number, at_ms, item }: Numbered) -> v1::RunEvent {
    let item = item.map_or_else(|cause| Item::Error(error(cause)), |it| Item::Event(event::write(it)));
    v1::RunEvent { number, at_ms, item: Some(item) }
}

fn error(error: Error) -> v1::RunError {
    v1::RunError { code: error.kind.label().into(), message: error.to_string() }
}
