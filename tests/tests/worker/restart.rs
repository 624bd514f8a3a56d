//! A generation continues from any point, with nothing lost or repeated.

use drover_proto::worker::finished::Reason;
use drover_proto::worker::{GenerateRequest, Sampling, ThinkingBudget};
use drover_tests::worker::{Worker, prompt};
use serde_json::json;

use crate::{ask, reason, seeded};

/// Restarts after every token, having delivered all the text that was due by then, or none.
async fn check_every_cut(worker: &Worker, request: GenerateRequest, ending: Reason) {
    let whole = worker.generate(request.clone()).await;
    assert_eq!(reason(&whole), ending);
    for cut in 0..=whole.tokens.len() {
        let resumed = GenerateRequest { generated: whole.tokens[..cut].to_vec(), ..request.clone() };
        let undelivered = worker.generate(resumed.clone()).await;
        assert_eq!(undelivered.text, whole.text, "after {cut} tokens");

        let shorter =
            worker.generate(GenerateRequest { max_tokens: Some(cut as u32), ..request.clone() }).await;
        let due = shorter.text.trim_end_matches('\u{FFFD}');
        let due = if whole.text.starts_with(due) { due } else { &whole.text };
        let rest = worker.generate(GenerateRequest { delivered_bytes: due.len() as u64, ..resumed }).await;
        assert_eq!(format!("{due}{}", rest.text), whole.text, "after {cut} tokens");
        assert_eq!((&rest.tokens[..], &rest.finished), (&whole.tokens[cut..], &whole.finished));
        assert_eq!(rest.prompt_tokens, whole.prompt_tokens);
    }
}

#[tokio::test]
async fn penalties_and_draws_continue() {
    let worker = Worker::scripted(json!({"rules": [{"random": {"bytes": 60}}]})).await;
    let sampling =
        Sampling { frequency_penalty: 1.0, presence_penalty: 0.5, repetition_penalty: 1.01, ..seeded(3) };
    let request = GenerateRequest { sampling: Some(sampling), ..ask("Hi", 999) };
    check_every_cut(&worker, request.clone(), Reason::End).await;
    check_every_cut(&worker, GenerateRequest { max_tokens: Some(20), ..request }, Reason::Length).await;
}

#[tokio::test]
async fn half_a_character_and_half_a_stop_string_continue() {
    let worker =
        Worker::scripted(json!({"rules": [{"reply": ["STO 🐑. ü", [255], " ST☃ STOP never"]}]})).await;
    let request = GenerateRequest { stop: vec!["STOP".into()], ..ask("Hi", 999) };
    check_every_cut(&worker, request, Reason::StopString).await;
}

#[tokio::test]
async fn a_thinking_budget_and_a_grammar_continue() {
    let worker = Worker::scripted(json!({"rules": [{"random": {}}]})).await;
    let close = worker.tokenize(prompt("</think>")).await[0];
    let request = GenerateRequest {
        sampling: Some(seeded(5)),
        grammar: format!("start: /(.|\\n)*/ <[{close}]> /\\n?/ \"[\" /[a-f]{{8}}/ \"]\""),
        thinking_budget: Some(ThinkingBudget {
            open: String::new(),
            close: "</think>".into(),
            tokens: 9,
            force: " Time is up.</think>\n!".into(),
        }),
        ..ask("Hi", 999)
    };
    assert!(worker.generate(request.clone()).await.text.contains(" Time is up.</think>\n"));
    check_every_cut(&worker, request, Reason::End).await;
}

#[tokio::test]
async fn a_new_worker_continues_where_a_killed_one_stopped() {
    let rules = json!([{"random": {"bytes": 80}}]);
    let request = GenerateRequest { sampling: Some(seeded(9)), ..ask("Hi", 999) };
    let doomed =
        Worker::scripted(json!({"rules": rules, "faults": [{"action": "crash", "after_bytes": 40}]})).await;
    let mut first = doomed.begin(request.clone()).await.unwrap();
    while first.advance().await.is_ok() {}
    let first = first.answer;

    let fresh = Worker::scripted(json!({"rules": rules})).await;
    let (generated, delivered_bytes) = (first.tokens, first.text.len() as u64);
    let rest = fresh.generate(GenerateRequest { generated, delivered_bytes, ..request.clone() }).await;
    assert_eq!(first.text + &rest.text, fresh.generate(request).await.text);
}
