//! A client that leaves stops everything that it started.

use drover_proto::v1::ChatRequest;
use drover_tests::chat::{ask, ask_with};
use drover_tests::service::{Home, is_running, until};
use serde_json::json;

use crate::{call, endless, until_idle, worker_pid};

#[tokio::test]
async fn leaving_stops_a_real_model_and_frees_its_place() {
    let home = Home::default().starter("gguf", "base-q8_0.gguf", "parallel = 1").starter(
        "candle",
        "base",
        "parallel = 1",
    );
    let service = home.serve().await;
    for model in ["gguf", "candle"] {
        // Without its end token, it would go on to the end of its context.
        let logit_bias = [(0, -100.0), (2, -100.0)].into();
        let mut reply = service.begin(ChatRequest { logit_bias, ..ask(model, "Write a long story.") }).await;
        reply.until("text").await;
        let pid = worker_pid(&service, model, "ready").await;
        drop(reply);
        let next =
            service.chat(ChatRequest { max_tokens: Some(2), ..ask(model, "Write a long story.") }).await;
        assert!(next.finish().usage.unwrap().cached_tokens > 0, "{model}");
        assert_eq!(worker_pid(&service, model, "ready").await, pid);
    }
}

#[tokio::test]
async fn leaving_the_queue_or_a_prefill_computes_no_more() {
    let mut script = endless();
    (script["record"], script["batch_tokens"], script["step_ms"]) = (json!("prompts"), json!(8), json!(10));
    let service = Home::default().scripted("m", &script, "parallel = 1").serve().await;
    // This prefill would take four minutes.
    let mut prefilling = service.begin(ask("m", &"x".repeat(200_000))).await;
    prefilling.until("started").await;
    let queued = service.begin(ask("m", "never computed")).await;
    drop((queued, prefilling));
    assert_eq!(service.chat(ask("m", "short")).await.text(), "Done.");
    until_idle(&service).await;
    assert!(service.home.records("prompts").iter().all(|record| !record.to_string().contains("xxx")));
}

#[tokio::test]
async fn leaving_kills_a_running_tool_which_held_no_place_in_the_batch() {
    let code = "import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(600)";
    let script = json!({"rules": [{"contains": "short", "reply": "Done."}, {"reply": call("python", json!({"code": code}))}]});
    let service = Home::default().scripted("m", &script, "parallel = 1").serve().await;
    let mut reply = service.begin(ask_with("m", "Wait.", &["python"])).await;
    let pid = crate::orphans::printed_pid(&mut reply).await;
    assert_eq!(service.chat(ask("m", "short")).await.text(), "Done.");
    assert!(is_running(pid));
    drop(reply);
    until("the tool is gone", async || (!is_running(pid)).then_some(())).await;
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_nobody() {
    let script = json!({"rules": [{"contains": "short", "reply": "Done."}, {"then_repeat": "and on "}]});
    let service = Home::default().scripted("m", &script, "parallel = 1").serve().await;
    let mut slow = service.begin(ChatRequest { max_tokens: Some(20_000), ..ask("m", "Go on.") }).await;
    slow.until("text").await;
    assert_eq!(service.chat(ask("m", "short")).await.text(), "Done.");
    assert_eq!(slow.end().await.finish().usage.unwrap().completion_tokens, 20_000);
}
