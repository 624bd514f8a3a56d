//! The `Inference` service.

use drover_proto::v1;
use drover_proto::v1::inference_server::Inference;
use drover_runs::Run;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use super::auth::permit;
use super::{embed, event, request, weight};
use crate::Service;
use crate::admission::Permit;
use crate::failure::failed;
use crate::relay::Events;
use crate::service::events_of;
use crate::status::status;

pub(super) struct InferenceService(pub Service);

#[tonic::async_trait]
impl Inference for InferenceService {
    type ChatStream = BoxStream<'static, Result<v1::ChatEvent, Status>>;

    async fn chat(&self, call: Request<v1::ChatRequest>) -> Result<Response<Self::ChatStream>, Status> {
        let (permit, request) = read(call)?;
        let respond = |events: Events| Response::new(events.map_ok(event::write).map_err(status).boxed());
        if !request.background {
            return Ok(respond(self.0.respond(&permit, request, 0)));
        }
        let stored = (Run::new("grpc", &request), String::new());
        let (run, subscription) = self.0.start(&permit, request, stored, 0).await.map_err(status)?;
        let mut response = respond(events_of(subscription));
        response
            .metadata_mut()
            .insert("x-run-id", run.id.to_string().parse().map_err(failed).map_err(status)?);
        Ok(response)
    }

    async fn approve(
        &self,
        call: Request<v1::ApproveRequest>,
    ) -> Result<Response<v1::ApproveResponse>, Status> {
        let answer = call.get_ref();
        self.0.approve(permit(&call)?.caller(), &answer.approval_id, answer.approve).await.map_err(status)?;
        Ok(Response::new(v1::ApproveResponse {}))
    }

    async fn embed(&self, call: Request<v1::EmbedRequest>) -> Result<Response<v1::EmbedResponse>, Status> {
        let permit = permit(&call)?;
        let request = embed::read(call.into_inner()).map_err(status)?;
        let embeddings = self.0.embed(&permit, request).await.map_err(status)?;
        Ok(Response::new(embed::write(embeddings)))
    }

    async fn rerank(&self, call: Request<v1::RerankRequest>) -> Result<Response<v1::RerankResponse>, Status> {
        let permit = permit(&call)?;
        let ranking = self.0.rerank(&permit, embed::read_rerank(call.into_inner())).await.map_err(status)?;
        Ok(Response::new(embed::write_ranking(ranking)))
    }

    async fn count_tokens(
        &self,
        call: Request<v1::ChatRequest>,
    ) -> Result<Response<v1::CountTokensResponse>, Status> {
        let (permit, request) = read(call)?;
        let prompt_tokens = self.0.count_tokens(&permit, request).await.map_err(status)?;
        Ok(Response::new(v1::CountTokensResponse { prompt_tokens }))
    }

    async fn list_tools(
        &self,
        call: Request<v1::ListToolsRequest>,
    ) -> Result<Response<v1::ListToolsResponse>, Status> {
        let offer = self.0.agent().list_tools(permit(&call)?.caller()).await.map_err(status)?;
        let tools = offer.tools.iter().map(|tool| tool.spec()).map(|spec| v1::Tool {
            name: spec.name.clone(),
            description: spec.description.clone(),
            parameters: spec.parameters.to_string(),
            strict: spec.strict,
            cache_control: String::new(),
        });
        let skills = offer.skills.into_iter().map(|skill| v1::Skill {
            name: skill.name,
            description: skill.description,
            location: skill.location,
        });
        Ok(Response::new(v1::ListToolsResponse {
            tools: tools.collect(),
            skills: skills.collect(),
            warnings: offer.warnings,
        }))
    }
}

fn read(call: Request<v1::ChatRequest>) -> Result<(Permit, drover_chat::Request), Status> {
    let permit = permit(&call)?;
    permit.charge_values(weight::json_values(call.get_ref())).map_err(status)?;
    Ok((permit, request::read(call.into_inner()).map_err(status)?))
}
