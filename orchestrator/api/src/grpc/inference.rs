//! The `Inference` service.

use drover_agent::Agent;
use drover_fleet::Fleet;
use drover_proto::v1;
use drover_proto::v1::inference_server::Inference;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::auth::caller;
use super::{embed, event, request};
use crate::relay::relay;
use crate::serving::unless_cut_off;
use crate::status::status;

pub(super) struct InferenceService {
    pub agent: Agent,
    pub fleet: Fleet,
    pub cutoff: CancellationToken,
}

#[tonic::async_trait]
impl Inference for InferenceService {
    type ChatStream = BoxStream<'static, Result<v1::ChatEvent, Status>>;

    async fn chat(&self, call: Request<v1::ChatRequest>) -> Result<Response<Self::ChatStream>, Status> {
        let request = request::read(caller(&call)?, call.into_inner()).map_err(status)?;
        let events = relay(self.agent.run(request), self.cutoff.clone());
        Ok(Response::new(events.map_ok(event::write).map_err(status).boxed()))
    }

    async fn approve(
        &self,
        call: Request<v1::ApproveRequest>,
    ) -> Result<Response<v1::ApproveResponse>, Status> {
        let answer = call.get_ref();
        self.agent.approve(&caller(&call)?, &answer.approval_id, answer.approve).map_err(status)?;
        Ok(Response::new(v1::ApproveResponse {}))
    }

    async fn embed(&self, call: Request<v1::EmbedRequest>) -> Result<Response<v1::EmbedResponse>, Status> {
        let request = embed::read(call.into_inner()).map_err(status)?;
        let embeddings = unless_cut_off(&self.cutoff, self.fleet.embed(request)).await.map_err(status)?;
        Ok(Response::new(embed::write(embeddings)))
    }

    async fn count_tokens(
        &self,
        call: Request<v1::ChatRequest>,
    ) -> Result<Response<v1::CountTokensResponse>, Status> {
        let request = request::read(caller(&call)?, call.into_inner()).map_err(status)?;
        let prompt_tokens = self.agent.count_tokens(request).await.map_err(status)?;
        Ok(Response::new(v1::CountTokensResponse { prompt_tokens }))
    }

    async fn list_tools(
        &self,
        call: Request<v1::ListToolsRequest>,
    ) -> Result<Response<v1::ListToolsResponse>, Status> {
        let offer = self.agent.list_tools(&caller(&call)?).await.map_err(status)?;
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
