//! The real `drover` binary, end to end: its commands, its gRPC API and its fleet.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod bad_input;
mod cancel;
mod commands;
mod faults;
mod lifecycle;
mod main_job;
mod orphans;
mod pull;
mod resume;
#[cfg(target_os = "linux")]
mod soak;

use drover_tests::service::{Service, until};
use serde_json::{Value, json};

/// A Hermes call, as a model writes it.
fn call(name: &str, arguments: Value) -> String {
    format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\": {arguments}}}\n</tool_call>")
}

/// A script whose answer never ends.
fn endless() -> Value {
    json!({"rules": [{"contains": "short", "reply": "Done."}, {"then_repeat": "and on "}], "step_ms": 2})
}

/// How much of a long run to do.
fn count(variable: &str, default: u32) -> u32 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The process of a model's only worker, once it is in this state.
async fn worker_pid(service: &Service, model: &str, state: &str) -> u32 {
    until(&format!("{model} is {state}"), async || {
        let workers = service.workers().await.into_iter();
        workers
            .filter(|worker| worker.model == model && worker.state == state)
            .map(|w| w.pid)
            .find(|pid| *pid > 0)
    })
    .await
}

async fn until_idle(service: &Service) {
    until("no turn is in flight", async || {
        service.workers().await.iter().all(|w| w.active == 0).then_some(())
    })
    .await;
}
