//! `drover runs` and `drover cancel`.

use anyhow::Result;
use drover_proto::v1::{ListRunsRequest, Run, RunRequest};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::args::Runs;
use crate::client::{Client, Refusal};
use crate::config::Config;
use crate::terminal;

const TITLE_WIDTH: usize = 50;

pub async fn list(config: &Config, args: &Runs) -> Result<()> {
    let request = ListRunsRequest { after: String::new(), limit: args.limit };
    let listed =
        Client::connect_to_service(config).await?.runs().list(request).await.map_err(Refusal)?.into_inner();
    if args.json {
        return Ok(terminal::json(&listed.runs.iter().map(run_json).collect())?);
    }
    let row = |run: &Run| {
        let created = Timestamp::from_millisecond(run.created_ms as i64).unwrap_or_default();
        [
            run.id.clone(),
            if run.approval_id.is_some() { "needs approval".into() } else { run.status.replace('_', " ") },
            run.model.clone(),
            created.to_zoned(TimeZone::system()).strftime("%F %R").to_string(),
            console::truncate_str(&terminal::plain(&run.title), TITLE_WIDTH, "...").into(),
        ]
    };
    terminal::table(["ID", "STATUS", "MODEL", "STARTED", "PROMPT"], listed.runs.iter().map(row))?;
    if listed.runs.is_empty() {
        terminal::notice("No stored runs. `drover run --background PROMPT` starts one.");
    } else if listed.has_more {
        terminal::notice("There are older ones. --limit lists more.");
    }
    Ok(())
}

pub async fn cancel(config: &Config, id: String) -> Result<()> {
    let request = RunRequest { id: id.trim().into() };
    let run =
        Client::connect_to_service(config).await?.runs().cancel(request).await.map_err(Refusal)?.into_inner();
    terminal::notice(match run.status.as_str() {
        "cancelled" => format!("{} is cancelled.", run.id),
        status => format!("{} had already ended as {status}.", run.id),
    });
    Ok(())
}

fn run_json(run: &Run) -> Value {
    json!({
        "id": run.id, "status": run.status, "api": run.api, "model": run.model, "title": run.title,
        "background": run.background, "session_id": run.session_id,
        "created_at": run.created_ms / 1000, "ended_at": run.ended_ms.map(|ms| ms / 1000),
        "events": run.events, "approval_id": run.approval_id,
        "error": run.error.as_ref().map(|error| json!({"code": error.code, "message": error.message})),
    })
}
