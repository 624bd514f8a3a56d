//! Starts stored runs, and resumes them. Such a run holds its own share of its key's limits, whoever follows it.

use drover_agent::{Entries, Entry, Prepared};
use drover_chat::{Error, Request, Storage};
use drover_runs::{NewRun, Parked, Run, Subscription};
use futures::{StreamExt, TryFutureExt};

use super::Service;
use crate::admission::{COPIES, Meter, Permit};
use crate::relay::{Events, relay};
use crate::telemetry::Observation;

impl Service {
    /// Goes on with the background runs that an earlier service left. Call it before serving.
    pub async fn recover(&self) {
        let policy = self.policy();
        self.0.runs.recover(|caller| policy.keys.knows(caller), |parked| self.resume(parked)).await;
    }

    /// A request that is refused here leaves nothing stored. `context` is what its API needs to show the run again.
    pub(crate) async fn start(
        &self,
        permit: &Permit,
        mut request: Request,
        (mut run, context): (Run, String),
        logprob_copies: usize,
    ) -> Result<(Run, Subscription), Error> {
        let (mut observation, runs) = (self.observe(), &self.0.runs);
        observation.log_prompt(&request);
        request.storage =
            Storage { run: Some(run.id.digits().into()), chain: Some(run.chain.digits().into()) };
        let prepare = async {
            if !runs.stores() {
                return Err(Error::invalid("background", "`background` needs a service that stores runs")
                    .hint("leave it out, or run `drover serve` with `[server] run_retention` above 0"));
            }
            let (meter, request) = self.begin(permit, request).await?;
            let caller = request.caller.clone();
            let mut kept = request.background.then(|| request.clone());
            let prepared = self.agent().prepare(request, None).await?;
            run.model = prepared.model().into();
            // The default may be another by the time that the run is resumed.
            if let Some(request) = kept.as_mut().filter(|request| request.model.is_empty()) {
                request.model.clone_from(&run.model);
            }
            Ok((meter, prepared, NewRun::new(Run { caller, ..run.clone() }, context, kept.as_ref())))
        };
        let prepared = self.0.lifecycle.unless_cut_off(prepare).await;
        let (meter, prepared, new) = prepared.inspect_err(|error| observation.see(Err(error)))?;
        tracing::debug!(run = %run.id, "storing");
        let entries = self.watched(prepared, run.background, meter, observation, logprob_copies);
        let started = runs.start(new, entries).await;
        Ok((run, started.inspect_err(|error| tracing::warn!("cannot store a run: {}", error.message))?))
    }

    /// As [`respond`](Self::respond), for a foreground run that is stored.
    pub(crate) fn respond_and_store(
        &self,
        permit: &Permit,
        request: Request,
        stored: (Run, String),
        logprob_copies: usize,
    ) -> Events {
        let (service, permit) = (self.clone(), permit.clone());
        let events =
            async move { Ok(events_of(service.start(&permit, request, stored, logprob_copies).await?.1)) };
        relay(events.try_flatten_stream().boxed(), self.0.lifecycle.cutoff.clone(), |_| {})
    }

    fn resume(&self, Parked { request, saved, bytes }: Parked) -> Result<Entries, Error> {
        let (service, agent) = (self.clone(), self.agent());
        let resumption = saved.map(|saved| agent.resume(&request.caller, saved)).transpose()?;
        let meter = Meter::resume(self.0.admission.readmit(self.policy(), &request), bytes * COPIES);
        tracing::info!("resuming a background run");
        let entries = async move {
            let mut observation = service.observe();
            let prepared = agent.prepare(request, resumption).await;
            let prepared = prepared.inspect_err(|error| observation.see(Err(error)))?;
            observation.resume(prepared.model());
            Ok(service.watched(prepared, true, meter, observation, 0))
        };
        Ok(entries.try_flatten_stream().boxed())
    }

    fn watched(
        &self,
        prepared: Prepared,
        background: bool,
        mut meter: Meter,
        mut observation: Observation,
        logprob_copies: usize,
    ) -> Entries {
        observation.can_be_parked = background;
        let see = move |entry: Result<Entry, Error>| {
            let entry = entry.and_then(|entry| match entry {
                Entry::Event(event) => meter.see(&event, logprob_copies).map(|()| Entry::Event(event)),
                other => Ok(other),
            });
            match &entry {
                Ok(Entry::Event(event)) => observation.see(Ok(event)),
                Ok(_) => {}
                Err(error) => observation.see(Err(error)),
            }
            entry
        };
        prepared.run(self.0.runs.patience(background)).map(see).boxed()
    }
}

/// For a front end that shows no numbers.
pub(crate) fn events_of(subscription: Subscription) -> Events {
    subscription.map(|event| event?.item).boxed()
}
