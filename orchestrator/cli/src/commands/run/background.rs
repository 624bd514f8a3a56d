//! `drover run --background` and `drover attach`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use drover_proto::v1::chat_event::Event;
use drover_proto::v1::run_event::Item;
use drover_proto::v1::{ApprovalRequired, AttachRequest, ChatRequest, RunRequest};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::json;
use super::save::Saver;
use super::viewer::Viewer;
use crate::args::Attach;
use crate::client::{Client, Refusal};
use crate::config::Config;
use crate::input::Input;
use crate::signals::{Interrupted, Signals};
use crate::terminal;

/// For a loaded model to refuse a prompt, so that a run that cannot work fails here.
const WAIT_FOR_START: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub async fn start(client: &Client, request: ChatRequest, as_json: bool) -> Result<()> {
    let has_tools = request.enable_tools();
    let mut reply =
        client.inference().chat(ChatRequest { background: true, ..request }).await.map_err(Refusal)?;
    let id = reply.metadata().get("x-run-id").and_then(|id| id.to_str().ok()).map(str::to_owned);
    let id = id.context("the service does not store runs\nhint: upgrade it")?;
    if let Ok(Err(status)) = timeout(WAIT_FOR_START, reply.get_mut().message()).await
        && !is_outage(&status)
    {
        return Err(Refusal(status).into());
    }
    if as_json { json::background(&id) } else { writeln!(io::stdout(), "{id}") }?;
    terminal::notice(format!("It runs in the service. `drover attach {id}` follows it."));
    if has_tools {
        terminal::notice("A call that needs approval waits for that. There, --yes allows them all.");
    }
    Ok(())
}

pub async fn attach(config: &Config, args: &Attach) -> Result<()> {
    let (mut signals, id) = (Signals::catch()?, args.id.trim());
    let client = signals.guard(Client::connect_to_service(config)).await?;
    let viewer = Viewer::new(&client, Input::new(), Some(Saver::new(&args.view.save_to)), &args.view);
    let mut follower = Follower { viewer, id, after: None, is_connected: false };
    let result = signals.guard(follower.follow_to_end()).await;
    follower.viewer.end()?;
    match &result {
        Err(error) if args.view.json => json::error(error),
        Err(error) if error.is::<Interrupted>() => {
            terminal::notice(format!("The run goes on. `drover cancel {id}` stops it."));
        }
        _ => {}
    }
    result
}

struct Follower<'a> {
    viewer: Viewer<'a>,
    id: &'a str,
    /// The last event that has been dealt with.
    after: Option<u64>,
    is_connected: bool,
}

impl Follower<'_> {
    async fn follow_to_end(&mut self) -> Result<()> {
        // A wrong address or id is an error, and only a service that goes away later is waited for.
        self.viewer.client.runs().get(RunRequest { id: self.id.into() }).await.map_err(Refusal)?;
        loop {
            match self.follow().await {
                Err(error) if error.downcast_ref().is_some_and(|Refusal(status)| is_outage(status)) => {
                    if std::mem::take(&mut self.is_connected) {
                        terminal::notice("\nThe service has stopped. Waiting for it to come back.");
                    }
                    sleep(RECONNECT_PAUSE).await;
                }
                Err(error) => return Err(error),
                Ok(ended) => return Ok(ended?),
            }
        }
    }

    /// The inner error is the run's own.
    async fn follow(&mut self) -> Result<Result<(), Refusal>> {
        let request = AttachRequest { id: self.id.into(), after: self.after };
        let mut events = self.viewer.client.runs().attach(request).await.map_err(Refusal)?.into_inner();
        self.is_connected = true;
        while let Some(next) = events.message().await.map_err(Refusal)? {
            let event = match next.item {
                Some(Item::Event(event)) => event.event,
                Some(Item::Error(error)) => return Ok(Err(Refusal::labelled(&error.code, error.message))),
                None => None,
            };
            if let Some(event) = &event {
                self.viewer.show(event).await?;
            }
            match &event {
                Some(Event::ApprovalRequired(call)) => self.approve_if_open(call).await?,
                Some(Event::Finish(_)) => return Ok(Ok(())),
                _ => {}
            }
            self.after = Some(next.number);
        }
        bail!("the run's events ended early\nhint: check the service's log")
    }

    async fn approve_if_open(&mut self, call: &ApprovalRequired) -> Result<()> {
        let run = self.viewer.client.runs().get(RunRequest { id: self.id.into() }).await.map_err(Refusal)?;
        if run.get_ref().approval_id.as_ref() != Some(&call.approval_id) {
            return Ok(());
        }
        let Some(approve) = self.viewer.decide(call).await? else {
            terminal::notice("There is no answer here, so the call goes on waiting for one.");
            return Ok(());
        };
        match self.viewer.answer(call, approve).await {
            Err(refusal) if is_outage(&refusal.0) => return Err(refusal.into()),
            Err(refusal) => terminal::warning(refusal),
            Ok(()) => {}
        }
        Ok(())
    }
}

/// The service is stopping, or did not answer.
fn is_outage(status: &Status) -> bool {
    match status.metadata().get("drover-error") {
        Some(label) => label == "unavailable",
        None => !matches!(status.code(), Code::Unimplemented | Code::OutOfRange),
    }
}
