//! Enforced output.

use drover_proto::worker::finished::Reason;
use drover_proto::worker::refused::Kind;
use drover_proto::worker::{GenerateRequest, ThinkingBudget};
use drover_tests::worker::{Worker, prompt};
use serde_json::{Value, json};

use crate::{ask, reason, seeded};

fn under(grammar: &str) -> GenerateRequest {
    GenerateRequest { grammar: grammar.to_owned(), ..ask("Hi", 200) }
}

async fn id(worker: &Worker, text: &str) -> u32 {
    worker.tokenize(prompt(text)).await[0]
}

#[tokio::test]
async fn noise_comes_out_valid_under_a_schema() {
    let worker = Worker::scripted(json!({"rules": [{"random": {}}]})).await;
    let schema = json!({
        "type": "object",
        "properties": {"name": {"type": "string", "maxLength": 6}, "kind": {"enum": ["ewe", "ram"]}},
        "required": ["name", "kind"],
        "additionalProperties": false,
        "x-guidance": {"whitespace_flexible": false},
    });
    for seed in 0..20 {
        let request =
            GenerateRequest { sampling: Some(seeded(seed)), ..under(&format!("start: %json {schema}")) };
        let answer = worker.generate(request).await;
        let value: Value = serde_json::from_str(&answer.text).unwrap();
        assert!(value["name"].as_str().unwrap().chars().count() <= 6);
        assert!(["ewe", "ram"].contains(&value["kind"].as_str().unwrap()) && reason(&answer) == Reason::End);
    }
}

#[tokio::test]
async fn a_reserved_token_matches_its_id_and_never_text() {
    let worker = Worker::scripted(json!({"rules": [{"reply": "<think>a"}]})).await;
    let (think, call) = (id(&worker, "<think>").await, id(&worker, "<tool_call>").await);
    for grammar in ["start: \"<think>a\"", "start: /.{8}/"] {
        let answer = worker.generate(under(grammar)).await;
        assert_eq!((answer.text.as_str(), answer.tokens.len()), ("<think>a", 8));
    }
    assert_eq!(worker.generate(under(&format!("start: <[{think}]> \"a\""))).await.tokens, [think, 97]);
    assert_eq!(worker.generate(under(&format!("start: \"b\" <[{call}]>"))).await.text, "b<tool_call>");
}

#[tokio::test]
async fn the_end_token_is_allowed_only_where_the_grammar_may_end() {
    let worker = Worker::scripted(json!({"rules": [{"reply": "12"}]})).await;
    assert_eq!(worker.generate(under("start: /[0-9]+/")).await.text, "12");
    let answer = worker.generate(under("start: /[0-9]+/ \"!\"")).await;
    assert!(answer.text.starts_with("12") && answer.text.len() > 2, "{answer:?}");
    let end = id(&worker, "<|endoftext|>").await;
    let answer = worker.generate(under(&format!("start: \"12\" <[{end}]>"))).await;
    assert_eq!(
        (answer.text.as_str(), answer.tokens.last(), reason(&answer)),
        ("12", Some(&end), Reason::End)
    );
}

#[tokio::test]
async fn a_thinking_budget_hands_over_to_the_constrained_part() {
    let worker = Worker::scripted(json!({"rules": [{"reply": "<think>abcdefgh</think>maybe"}]})).await;
    let (open, close) = (id(&worker, "<think>").await, id(&worker, "</think>").await);
    // The grammar has no place for the forced text's last newlines.
    let span = ThinkingBudget {
        open: "<think>".into(),
        close: "</think>".into(),
        tokens: 3,
        force: "\n</think>\n\n".into(),
    };
    let request = under(&format!("start: <[{open}]> /(.|\\n)*/ <[{close}]> \"yes\""));
    assert_eq!(worker.generate(request.clone()).await.text, "<think>abcdefgh</think>yes");
    let limited = worker.generate(GenerateRequest { thinking_budget: Some(span), ..request }).await;
    assert_eq!(limited.text, "<think>abc\n</think>yes");
}

#[tokio::test]
async fn a_grammar_that_cannot_be_compiled_is_refused() {
    let worker = Worker::scripted(json!({})).await;
    for grammar in [
        "start: (",
        "start: <[999999]>",
        r#"start: %json {"type": "integer", "minimum": 2, "maximum": 1}"#,
        &format!("start: {}\"a\"{}", "(".repeat(100_000), ")".repeat(100_000)),
    ] {
        let refused = worker.generate(under(grammar)).await.refused.unwrap();
        assert!(refused.kind() == Kind::Grammar && (1..1000).contains(&refused.message.len()), "{refused:?}");
    }
    assert_eq!(worker.generate(ask("Hi", 9)).await.text, "OK.");
}

#[tokio::test]
async fn masks_reach_the_engine_so_that_its_candidates_decide_every_draw() {
    let script =
        json!({"rules": [{"random": {}}], "candidates": 4, "draft_tokens": 31, "record_rows": "rows"});
    let worker = Worker::scripted_with(script, |load| load.threads = 2).await;
    // Few of the likeliest tokens are these letters. They repeat, so some rows follow drafted tokens.
    let grammars = ["start: (/[ab]/ \"xy\" /[cd]/)+", "start: /[ef]+/", "start: /(g|hij)+/"];
    let answers = futures::future::join_all(grammars.map(|grammar| worker.generate(under(grammar)))).await;
    assert!(answers.iter().all(|answer| answer.tokens.len() == 200), "{answers:?}");
    assert!(worker.status().await.accepted_tokens > 0);
    assert!(!worker.file("rows").exists(), "a whole row was read");

    worker.generate(GenerateRequest { sampling: Some(seeded(1)), ..ask("Hi", 5) }).await;
    assert!(worker.file("rows").exists(), "four candidates cannot decide a draw among all tokens");
}
