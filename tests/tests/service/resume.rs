//! An answer outlives its worker.

use drover_proto::v1::chat_event::Event;
use drover_proto::v1::{ChatRequest, ResponseFormat};
use drover_tests::chat::{ask, ask_with};
use drover_tests::service::{Home, run, signal};
use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;
use tonic::Code;

use crate::{call, endless, worker_pid};

const IMPATIENT: &str = "[fleet]\nstall_timeout = '1s'";

#[tokio::test]
async fn deaths_in_reasoning_in_text_and_in_half_a_call_lose_nothing_and_run_no_tool_twice() {
    let code = "print('ran', file=open('runs', 'a'), flush=True); print(open('runs').read())";
    let first = format!(
        "<think>I must count 🐑.</think>Counting the sheep.\n{}",
        call("python", json!({"code": code}))
    );
    let deaths = [("I must", "crash"), ("Counting", "panic"), ("file=op", "error"), ("It ran", "hang")];
    let faults = deaths.map(|(after, action)| json!({"action": action, "after": after, "times": 1}));
    let script = json!({"rules": [{"last_turn_contains": "<tool_response>", "reply": "It ran once."}, {"reply": first}], "faults": faults, "step_ms": 5});
    let service = Home::default().config(IMPATIENT).scripted("m", &script, "").serve().await;

    let reply = service.chat(ask_with("m", "Count.", &["python"])).await;
    assert_eq!(
        (&*reply.reasoning(), &*reply.text()),
        ("I must count 🐑.", "Counting the sheep.\n\nIt ran once.")
    );
    assert_eq!(reply.results(), ["ran\n\n"]);
    let again = "worker_restarted";
    assert_eq!(reply.outline(), [again, again, again, "tool_start", "tool_end", again, "finish"]);
    let hung = |event: &Event| matches!(event, Event::WorkerRestarted(restart) if restart.reason.contains("no progress"));
    assert!(reply.events.iter().any(hung));
}

#[tokio::test]
async fn a_grammar_and_a_seed_carry_over_a_death() {
    let script = |faults| json!({"rules": [{"random": {"seed": 3}}], "faults": faults});
    let deaths = json!([5, 30].map(|bytes| json!({"action": "crash", "after_bytes": bytes, "times": 1})));
    let service = Home::default()
        .scripted("calm", &script(json!([])), "")
        .scripted("dying", &script(deaths), "")
        .serve()
        .await;
    let schema = json!({"type": "object", "properties": {"id": {"type": "string", "pattern": "^[a-z]{40}$"}}, "required": ["id"], "additionalProperties": false});
    let request = |model| ChatRequest {
        response_format: Some(ResponseFormat { schema: schema.to_string(), ..ResponseFormat::default() }),
        thinking_budget: Some(0),
        temperature: Some(1.0),
        seed: Some(5),
        ..ask(model, "Make one.")
    };
    let (calm, dying) = (service.chat(request("calm")).await, service.chat(request("dying")).await);
    assert_eq!((dying.text(), dying.count("worker_restarted")), (calm.text(), 2));
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&dying.text()).unwrap()["id"].as_str().unwrap().len(),
        40
    );
    assert_eq!(dying.finish().usage, calm.finish().usage);
}

#[tokio::test]
async fn an_answer_never_goes_on_with_other_weights() {
    let service = Home::default().scripted("m", &endless(), "").serve().await;
    let mut reply = service.begin(ask("m", "Go on.")).await;
    reply.until("text").await;
    service.home.write("m.json", &json!({"rules": [{"reply": "New."}]}).to_string());
    signal(worker_pid(&service, "m", "ready").await, Signal::SIGKILL);
    let reply = reply.end().await;
    assert!(reply.status().message().contains("its files have changed"), "{}", reply.status());
    assert_eq!(service.chat(ask("m", "Go on.")).await.text(), "New.");
}

#[tokio::test]
async fn a_worker_that_runs_out_of_memory_comes_back_smaller_and_one_that_is_killed_does_not() {
    let deaths = [("One", "crash"), ("two", "out_of_memory"), ("three", "crash")];
    let faults = deaths.map(|(after, action)| json!({"action": action, "after": after, "times": 1}));
    let script =
        json!({"rules": [{"reply": "One, two, three, four."}], "faults": faults, "record_loads": "loads"});
    let service = Home::default().scripted("m", &script, "").serve().await;
    assert_eq!(service.chat(ask("m", "Count.")).await.text(), "One, two, three, four.");
    let parallel: Vec<_> =
        service.home.records("loads").iter().map(|load| load["parallel"].clone()).collect();
    assert_eq!(parallel, [8, 8, 4, 4]);
}

#[tokio::test]
async fn a_long_prompt_outlives_an_unload_and_a_draft_may_name_another_model() {
    let home = Home::default().config("[fleet]\nprompt_cache_disk = '1GiB'\nprompt_cache_memory = 0");
    let home = home.scripted("small", &json!({"record_loads": "drafts"}), "");
    let service = home.scripted("m", &json!({}), "draft = 'small'").serve().await;
    for cached in [0..1, 4900..5100] {
        let usage = service.chat(ask("m", &"x".repeat(5000))).await.finish().usage.unwrap();
        assert!(cached.contains(&usage.cached_tokens), "{usage:?}");
        assert_eq!(run(service.drover(&["unload", "m"])).code, Some(0));
    }
    assert_eq!(service.home.records("drafts").len(), 2);
}

#[tokio::test]
async fn a_frozen_worker_is_replaced() {
    let service = Home::default().config(IMPATIENT).scripted("m", &endless(), "").serve().await;
    let mut reply = service.begin(ChatRequest { max_tokens: Some(2000), ..ask("m", "Go on.") }).await;
    reply.until("text").await;
    signal(worker_pid(&service, "m", "ready").await, Signal::SIGSTOP);
    let reply = reply.end().await;
    assert!("and on ".repeat(2000).starts_with(&reply.text()) && reply.count("worker_restarted") > 0);
    assert_eq!(reply.finish().usage.unwrap().completion_tokens, 2000);
}

#[tokio::test]
async fn a_slow_prefill_is_not_a_hang() {
    let script = json!({"batch_tokens": 8, "step_ms": 20, "record_loads": "loads"});
    let service = Home::default().config(IMPATIENT).scripted("m", &script, "").serve().await;
    // 150 steps, which take three times the limit.
    assert_eq!(service.chat(ask("m", &"x".repeat(1200))).await.text(), "OK.");
    assert_eq!(service.home.records("loads").len(), 1);
}

#[tokio::test]
async fn a_request_that_keeps_killing_workers_fails_alone() {
    let text = "All is well. ".repeat(20);
    let script = json!({"rules": [{"reply": text}], "faults": [{"action": "panic", "contains": "poison"}], "step_ms": 2});
    let service = Home::default().scripted("m", &script, "").serve().await;
    let replies =
        join_all(["one", "two", "poison", "three"].map(|prompt| service.chat(ask("m", prompt)))).await;
    let status = replies[2].status();
    assert_eq!(
        (status.code(), status.metadata().get("drover-error").unwrap().as_bytes()),
        (Code::Unavailable, &b"worker_died"[..])
    );
    assert!(
        status.message().contains("lost 5 workers") && status.message().contains("Its log ends"),
        "{status}"
    );
    assert!([0, 1, 3].iter().all(|at| replies[*at].text().trim() == text.trim()));
    assert_eq!(service.chat(ask("m", "four")).await.text().trim(), text.trim());
}

#[tokio::test]
async fn a_worker_that_died_while_idle_is_replaced_by_the_next_request() {
    let service = Home::default().scripted("m", &json!({}), "").serve().await;
    service.chat(ask("m", "Hi")).await.finish();
    let pid = worker_pid(&service, "m", "ready").await;
    signal(pid, Signal::SIGKILL);
    let reply = service.chat(ask("m", "Hi")).await;
    assert_eq!((&*reply.text(), reply.outline()), ("OK.", vec!["finish"]));
    assert_ne!(worker_pid(&service, "m", "ready").await, pid);
}

#[tokio::test]
async fn an_answer_whose_model_cannot_start_again_ends_with_the_reason() {
    let service = Home::default().scripted("m", &endless(), "").serve().await;
    let mut reply = service.begin(ask("m", "Go on.")).await;
    reply.until("text").await;
    service.home.write("m.json", r#"{"fail_load": "the GPU fell off the bus"}"#);
    signal(worker_pid(&service, "m", "ready").await, Signal::SIGKILL);
    assert!(reply.end().await.status().message().contains("the GPU fell off the bus"));
}

#[tokio::test]
async fn broken_numbers_fail_their_request_and_spare_the_worker() {
    let script = json!({"faults": [{"action": "nan", "contains": "bad"}], "record_loads": "loads"});
    let service = Home::default().scripted("m", &script, "").serve().await;
    assert_eq!(service.chat(ask("m", "bad")).await.status().code(), Code::Internal);
    assert_eq!(service.chat(ask("m", "good")).await.text(), "OK.");
    assert_eq!(service.home.records("loads").len(), 1);
}
