//! However the orchestrator ends, nothing that it started lives on.

use std::time::Duration;

use drover_proto::v1::chat_event::Event;
use drover_tests::chat::{Reply, ask, ask_with};
use drover_tests::service::{Home, is_running, signal, until};
use nix::sys::signal::Signal;
use serde_json::json;
use tonic::Code;

use crate::{call, endless, worker_pid};

pub async fn printed_pid(reply: &mut Reply) -> u32 {
    reply.until("tool_output").await;
    let Some(Event::ToolOutput(output)) = reply.events.last() else { unreachable!() };
    output.text.trim().parse().unwrap()
}

#[tokio::test]
async fn two_seconds_after_a_kill_no_worker_or_tool_is_left() {
    let code = "import os, time\nif os.fork() == 0:\n    os.setsid()\n    print(os.getpid(), flush=True)\ntime.sleep(600)";
    let service = Home::default()
        .starter("real", "tools-q8_0.gguf", "")
        .scripted("loading", &json!({"load_ms": 600_000}), "")
        .scripted("stuck", &json!({"faults": [{"action": "hang", "after": "O"}]}), "")
        .scripted("coder", &json!({"rules": [{"reply": call("python", json!({"code": code}))}]}), "")
        .serve()
        .await;
    service.chat(ask("real", "Hello!")).await.finish();
    let mut stuck = service.begin(ask("stuck", "Hi")).await;
    stuck.until("text").await;
    let mut coding = service.begin(ask_with("coder", "Hi", &["python"])).await;
    let mut pids = vec![printed_pid(&mut coding).await];
    let _loading = service.begin(ask("loading", "Hi")).await;
    worker_pid(&service, "loading", "loading").await;
    pids.extend(service.workers().await.iter().map(|worker| worker.pid));
    assert!(pids.len() == 5 && pids.iter().all(|pid| is_running(*pid)));

    signal(service.process.id(), Signal::SIGKILL);
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(Vec::from_iter(pids.into_iter().filter(|pid| is_running(*pid))), [0u32; 0]);
}

#[tokio::test]
async fn a_stopped_service_ends_its_streams_and_its_workers() {
    let mut service =
        Home::default().config("server.drain_timeout = 0").scripted("m", &endless(), "").serve().await;
    let mut reply = service.begin(ask("m", "Go on.")).await;
    reply.until("text").await;
    let pid = worker_pid(&service, "m", "ready").await;
    signal(service.process.id(), Signal::SIGTERM);
    assert_eq!(reply.end().await.status().code(), Code::Unavailable);
    let status = until("it exits", async || service.process.try_wait().unwrap()).await;
    assert!(status.success() && !is_running(pid));
}
