//! From tokens to text: characters, stop strings, limits and log probabilities.

use drover_proto::worker::finished::Reason;
use drover_proto::worker::{GenerateRequest, Sampling, ThinkingBudget};
use drover_tests::worker::{Worker, prompt, request};
use serde_json::{Value, json};

use crate::{ask, reason};

async fn replying(reply: Value) -> Worker {
    Worker::scripted(json!({"rules": [{"reply": reply}], "step_ms": 1})).await
}

fn stopping_at(stops: &[&str]) -> GenerateRequest {
    GenerateRequest { stop: stops.iter().map(|stop| stop.to_string()).collect(), ..ask("Hi", 100) }
}

#[tokio::test]
async fn characters_split_across_tokens_arrive_whole() {
    let answer = replying(json!("Baa 🐑. 世界 ü")).await.generate(ask("Hi", 100)).await;
    assert_eq!((answer.text.as_str(), reason(&answer)), ("Baa 🐑. 世界 ü", Reason::End));
    // B, a, a, two halves of the sheep, a space, one word, a space, two bytes, and the end token.
    assert_eq!(answer.tokens.len(), 11);
}

#[tokio::test]
async fn invalid_bytes_are_replaced_and_the_turn_goes_on() {
    let answer =
        replying(json!(["a", [255], "b", [0xE4, 0xB8], "c", [0xF0]])).await.generate(ask("Hi", 100)).await;
    assert_eq!((answer.text.as_str(), reason(&answer)), ("a\u{FFFD}b\u{FFFD}c\u{FFFD}", Reason::End));
}

#[tokio::test]
async fn stop_strings_match_text_wherever_tokens_begin_and_end() {
    let worker = replying(json!("Tom and the cat <think>ran")).await;
    for (stops, text, stop) in [
        (&["nd t"][..], "Tom a", "nd t"),
        (&["cat", "h"], "Tom and t", "h"),
        (&["T"], "", "T"),
        (&["", "k>r"], "Tom and the cat <thin", "k>r"),
    ] {
        let answer = worker.generate(stopping_at(stops)).await;
        assert_eq!((answer.text.as_str(), reason(&answer)), (text, Reason::StopString));
        assert_eq!(answer.finished.unwrap().stop_string, stop);
    }
}

#[tokio::test]
async fn text_held_for_a_stop_string_that_never_comes_is_delivered() {
    let worker = replying(json!("a STO b STO")).await;
    assert_eq!(worker.generate(stopping_at(&["STOP"])).await.text, "a STO b STO");
    let cut = worker.generate(GenerateRequest { max_tokens: Some(4), ..stopping_at(&["STOP"]) }).await;
    assert_eq!((cut.text.as_str(), reason(&cut)), ("a ST", Reason::Length));
}

#[tokio::test]
async fn max_tokens_is_clamped_to_the_context() {
    let worker = Worker::scripted(json!({"rules": [{"then_repeat": "xy"}], "context": 10})).await;
    for (max_tokens, text) in [(None, "xyxyxyx"), (Some(u32::MAX), "xyxyxyx"), (Some(2), "xy"), (Some(0), "")]
    {
        let answer = worker.generate(GenerateRequest { max_tokens, ..request("abc", 0) }).await;
        assert_eq!((answer.text.as_str(), reason(&answer)), (text, Reason::Length));
    }
}

#[tokio::test]
async fn log_probabilities_are_the_models_own_for_every_token() {
    let worker = Worker::scripted(json!({"rules": [{"random": {"bytes": 30}}]})).await;
    let sampling = Sampling { logit_bias: [(u32::from(b'q'), 50.0)].into(), ..crate::seeded(1) };
    let answer = worker
        .generate(GenerateRequest { logprobs: Some(60), sampling: Some(sampling), ..ask("Hi", 99) })
        .await;
    assert_eq!(answer.logprobs.len(), 30);
    for entry in &answer.logprobs {
        let chosen = entry.chosen.as_ref().unwrap();
        assert!(chosen.bytes == b"q" && chosen.logprob < -1.0 && entry.top.contains(chosen));
        assert!(entry.top.len() == 60 && entry.top.is_sorted_by(|a, b| a.logprob >= b.logprob));
        assert!((entry.top.iter().map(|it| it.logprob.exp()).sum::<f32>() - 1.0).abs() < 1e-3);
    }
}

#[tokio::test]
async fn a_span_is_closed_at_its_limit() {
    for (reply, open, tokens, expected) in [
        ("<think>abcdef</think>Yes", "<think>", 3, "<think>abc\n</think>Yes"),
        ("<think>abc</think>Yes", "<think>", 4, "<think>abc</think>Yes"),
        ("abcdef</think>Yes", "", 2, "ab\n</think>Yes"),
        ("abcdef</think>Yes", "", 0, "\n</think>Yes"),
        ("<think>a☃bc</think>Yes", "<think>", 2, "<think>a☃\n</think>Yes"),
        ("No span at all", "<think>", 1, "No span at all"),
        ("<think>a</think>Write <think> first", "<think>", 3, "<think>a</think>Write <think> first"),
        ("hmm: abcdef</think>Yes", "hmm: ", 2, "hmm: ab\n</think>Yes"),
    ] {
        let span = ThinkingBudget {
            open: open.into(),
            close: "</think>".into(),
            tokens,
            force: "\n</think>".into(),
        };
        let request = GenerateRequest { thinking_budget: Some(span), ..ask("Hi", 100) };
        assert_eq!(replying(json!(reply)).await.generate(request).await.text, expected);
    }
}

#[tokio::test]
async fn ignore_eos_runs_to_the_limit_unless_a_grammar_must_end() {
    let worker = Worker::scripted(json!({})).await;
    let endless = GenerateRequest { ignore_eos: true, ..ask("Hi", 30) };
    let answer = worker.generate(endless.clone()).await;
    assert!(answer.text.starts_with("OK.") && answer.tokens.len() == 30 && reason(&answer) == Reason::Length);

    let end = worker.tokenize(prompt("<|im_end|>")).await[0];
    let grammar = format!("start: \"OK\" <[{end}]>");
    let answer = worker.generate(GenerateRequest { grammar, logprobs: Some(0), ..endless }).await;
    assert_eq!((answer.text.as_str(), reason(&answer)), ("OK", Reason::End));
}
