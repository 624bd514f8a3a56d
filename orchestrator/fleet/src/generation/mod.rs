//! One turn on a local model: lease, render, generate, parse, and go on after a worker's death.

mod clock;
mod early_overflow;
pub(crate) mod embedding;
mod images;
mod reasoning;
mod request;
mod tries;

use std::sync::Arc;

use drover_agent::{Delta, Progress, Turn};
use drover_chat::{Error, ErrorKind, FinishReason, Logprob, Parsed, TokenLogprobs, Usage};
use drover_proto::worker::generate_response::Kind;
use drover_proto::worker::{self as wire, finished};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;
use tonic::Status;

use crate::catalog::Entry;
use crate::catalog::long_inputs::{LONG_COUNT_BYTES, LONG_TURN_BYTES};
use crate::pool::{Lease, Pool};
use crate::schedule::{Claim, Need};
use clock::Clock;
use reasoning::ReasoningCount;
use request::Job;
use tries::Tries;

pub(crate) struct LocalTurn {
    pool: Pool,
    entry: Arc<Entry>,
    turn: Arc<Turn>,
    deltas: UnboundedSender<Result<Delta, Error>>,
    tries: Tries,
    started: bool,
    /// Held until a worker has accepted a long prompt.
    room: Option<OwnedSemaphorePermit>,
    calls: u32,
    usage: Usage,
    reasoning: ReasoningCount,
    clock: Clock,
}

/// Why a try on one worker did not reach the end of the turn.
enum Interruption<R = wire::Refused> {
    Refused(R),
    Failed(Status),
}

impl Interruption {
    fn blames_grammar(&self) -> bool {
        match self {
            Self::Refused(refused) => refused.kind() == wire::refused::Kind::Grammar,
            Self::Failed(status) => status.message().starts_with(drover_proto::GRAMMAR_FAILURE),
        }
    }
}

impl LocalTurn {
    pub fn new(
        pool: Pool,
        entry: Arc<Entry>,
        turn: Turn,
        deltas: UnboundedSender<Result<Delta, Error>>,
    ) -> Self {
        let (tries, usage, reasoning) = Default::default();
        Self {
            pool,
            entry,
            turn: Arc::new(turn),
            deltas,
            tries,
            started: false,
            room: None,
            calls: 0,
            usage,
            reasoning,
            clock: Clock::start(),
        }
    }

    pub async fn run(mut self) {
        let last = self.generate().await.map(|reason| Delta::End { reason, usage: self.usage, opaque: None });
        self.send(Delta::Timings(self.clock.stop()));
        let _ = self.deltas.send(last);
    }

    async fn generate(&mut self) -> Result<FinishReason, Error> {
        embedding::require_text_model(&self.entry).await?;
        let long_inputs = &self.entry.identity.long_inputs;
        self.room = long_inputs.make_room(request::text_bytes(&self.turn), LONG_TURN_BYTES).await;
        let prefixes =
            if self.entry.config.replicas() > 1 { request::prefixes(&self.turn) } else { Vec::new() };
        let claim = self.entry.claim(Need::Turn, &self.turn.caller).await?;
        let claim = Claim { prefixes, asked_keep_alive: self.turn.keep_alive, ..claim };
        let mut lease = tokio::select! {
            biased;
            lease = self.pool.lease(&self.entry, claim.clone()) => lease?,
            Some(error) = early_overflow::find(&self.pool, &claim.spec, &self.turn) => return Err(error),
        };
        self.clock.leased(lease.ready_since());
        let mut job = Job::prepare(&lease.worker, &self.turn, &self.entry.name).await?;
        self.replay(&lease, &mut job)?;
        loop {
            let interruption = match self.attempt(&lease, &mut job).await {
                Ok(reason) => return Ok(reason),
                Err(interruption) => interruption,
            };
            if interruption.blames_grammar() && job.loosen(&lease.worker, &self.turn, &self.entry.name).await
            {
                continue;
            }
            let status = match interruption {
                Interruption::Refused(refused) => return Err(request::refusal(refused, &self.turn)),
                Interruption::Failed(status) => status,
            };
            let died = Arc::clone(&lease.worker);
            let reason = self.tries.after_failure(lease, &self.entry.name, &status).await?;
            tracing::info!(model = self.entry.name, "resuming, because {reason}");
            let (spec, need) = (self.entry.spec().await?, self.tries.need());
            lease =
                self.pool.lease(&self.entry, Claim { spec, need, resumed: true, ..claim.clone() }).await?;
            tries::require_same_weights(&died, &lease.worker, &self.entry.name)?;
            self.send(Delta::WorkerRestarted { reason });
        }
    }

    /// Brings the parser and the counts to where an earlier service left them.
    fn replay(&mut self, lease: &Lease, job: &mut Job) -> Result<(), Error> {
        for Progress { weights, tokens, text, text_ends, cached_tokens } in
            self.turn.progress.clone().unwrap_or_default()
        {
            if !weights.is_empty() && weights != lease.worker.handshake.fingerprint {
                let message =
                    format!("the files of model '{}' have changed since this answer began", self.entry.name);
                return Err(Error::new(ErrorKind::WorkerDied, message)
                    .hint("send the request again, to have the new model answer it"));
            }
            self.take(wire::Output { tokens, text, text_ends, cached_tokens, logprobs: Vec::new() }, job);
        }
        Ok(())
    }

    async fn attempt(&mut self, lease: &Lease, job: &mut Job) -> Result<FinishReason, Interruption> {
        let mut client = lease.worker.client.clone();
        let mut stream =
            client.generate(job.request.clone()).await.map_err(Interruption::Failed)?.into_inner();
        while let Some(response) = stream.message().await.map_err(Interruption::Failed)? {
            match response.kind {
                Some(Kind::Refused(refused)) => return Err(Interruption::Refused(refused)),
                Some(Kind::Accepted(wire::Accepted { prompt_tokens })) if !self.started => {
                    (self.started, self.room) = (true, None);
                    self.usage.prompt_tokens = prompt_tokens;
                    self.send(Delta::Started {
                        prompt_tokens,
                        context: Some(lease.worker.handshake.context),
                        nudge_by_default: lease.worker.handshake.nudge_by_default,
                    });
                    if !job.request.generated.is_empty() {
                        self.send(Delta::WorkerRestarted { reason: "the service stopped".into() });
                    }
                    if self.has_all_calls() {
                        return Ok(FinishReason::Stop);
                    }
                }
                Some(Kind::Output(output)) => {
                    self.clock.saw_output();
                    self.pool.count_output(output.tokens.len());
                    if !output.tokens.is_empty() {
                        self.tries.made_progress(lease);
                    }
                    let progress = self.turn.progress.as_ref().map(|_| progress(&output, lease, job));
                    self.take(output, job);
                    progress.into_iter().for_each(|progress| self.send(Delta::Progress(progress)));
                    if self.has_all_calls() {
                        return Ok(FinishReason::Stop);
                    }
                }
                Some(Kind::Finished(end)) => return Ok(self.finish(end, job)),
                Some(Kind::Accepted(_)) | None => {}
            }
        }
        Err(Interruption::Failed(Status::internal("its stream ended before the answer did")))
    }

    fn take(&mut self, output: wire::Output, job: &mut Job) {
        if job.request.generated.is_empty() {
            self.usage.cached_tokens = output.cached_tokens;
        }
        self.usage.completion_tokens += output.tokens.len() as u32;
        job.request.generated.extend(output.tokens);
        job.request.delivered_bytes += output.text.len() as u64;

        let parsed = match &mut job.parser {
            Some(parser) => self.reasoning.parse(parser, &output.text, &output.text_ends),
            None => Vec::from_iter((!output.text.is_empty()).then_some(Parsed::Text(output.text))),
        };
        self.usage.reasoning_tokens = self.reasoning.tokens;
        if !output.logprobs.is_empty() {
            self.send(Delta::Logprobs(output.logprobs.into_iter().map(token_logprobs).collect()));
        }
        self.emit(parsed);
    }

    fn finish(&mut self, end: wire::Finished, job: &mut Job) -> FinishReason {
        let own_stop = self.turn.options.stop.as_ref().is_some_and(|stops| stops.contains(&end.stop_string));
        let reason = match end.reason() {
            finished::Reason::Length => FinishReason::Length,
            finished::Reason::StopString if own_stop => FinishReason::StopSequence(end.stop_string),
            finished::Reason::StopString | finished::Reason::End => FinishReason::Stop,
        };
        // A client's stop string can fall inside a call, which is then as cut off as by the token limit.
        let parsed = job.parser.as_mut().map(|parser| parser.finish(reason != FinishReason::Stop));
        self.emit(parsed.unwrap_or_default());
        reason
    }

    fn emit(&mut self, parsed: Vec<Parsed>) {
        for part in parsed {
            if self.has_all_calls() {
                return;
            }
            self.calls += u32::from(matches!(part, Parsed::Call(_) | Parsed::Broken { .. }));
            self.send(part.into());
        }
    }

    fn has_all_calls(&self) -> bool {
        self.calls > 0 && self.turn.max_calls.is_some_and(|most| self.calls >= most)
    }

    /// What comes before the start is a replay, or a restart that the client need not know of.
    fn send(&self, delta: Delta) {
        if self.started {
            let _ = self.deltas.send(Ok(delta));
        }
    }
}

fn progress(output: &wire::Output, lease: &Lease, job: &Job) -> Progress {
    let wire::Output { tokens, text, text_ends, cached_tokens, .. } = output.clone();
    let weights = if job.request.generated.is_empty() {
        lease.worker.handshake.fingerprint.clone()
    } else {
        String::new()
    };
    Progress { weights, tokens, text, text_ends, cached_tokens }
}

pub(crate) async fn count_tokens(pool: &Pool, entry: &Arc<Entry>, turn: Turn) -> Result<u32, Error> {
    embedding::require_text_model(entry).await?;
    let _room = entry.identity.long_inputs.make_room(request::text_bytes(&turn), LONG_COUNT_BYTES).await;
    let (turn, mut tries) = (Arc::new(turn), Tries::default());
    let mut resumed = false;
    loop {
        let lease =
            pool.lease(entry, Claim { resumed, ..entry.claim(Need::Tokenizer, &turn.caller).await? }).await?;
        let prompt =
            Job::prepare(&lease.worker, &turn, &entry.name).await?.request.prompt.unwrap_or_default();
        match lease.worker.client.clone().tokenize(prompt).await {
            Ok(tokens) => return Ok(tokens.get_ref().ids.len() as u32),
            Err(status) => drop(tries.after_failure(lease, &entry.name, &status).await?),
        }
        resumed = true;
    }
}

fn token_logprobs(token: wire::TokenLogprobs) -> TokenLogprobs {
    let logprob = |wire::Logprob { bytes, logprob }| Logprob { bytes, logprob };
    TokenLogprobs {
        chosen: logprob(token.chosen.unwrap_or_default()),
        top: token.top.into_iter().map(logprob).collect(),
    }
}

/// An error from a worker that lives on.
fn worker_error(model: &str, status: &Status) -> Error {
    let kind = match status.code() {
        tonic::Code::InvalidArgument | tonic::Code::OutOfRange => ErrorKind::InvalidRequest,
        _ => ErrorKind::Internal,
    };
    Error::new(kind, format!("model '{model}' failed: {}", status.message()))
}
