//! What a request must pass before it is queued, and how its prompt is read.

use drover_proto::worker::refused::Kind;
use drover_proto::worker::{ByteRange, GenerateRequest, Prompt, Sampling};
use drover_tests::worker::{Worker, prompt, request};
use serde_json::json;

use crate::{ask, seeded};

/// A prompt in which whatever stands between `«` and `»` is a literal.
pub fn with_literals(marked: &str) -> Prompt {
    let mut prompt = Prompt::default();
    for (index, part) in marked.split(['«', '»']).enumerate() {
        let start = prompt.text.len() as u32;
        prompt.text.push_str(part);
        if index % 2 == 1 {
            prompt.literals.push(ByteRange { start, end: prompt.text.len() as u32 });
        }
    }
    prompt
}

#[tokio::test]
async fn literals_get_the_ids_that_they_would_if_nothing_were_reserved() {
    let reserving =
        Worker::scripted(json!({"reserved": ["<think>", "<|a|>", "§", "<<|a|>>"], "end_tokens": []})).await;
    let plain = Worker::scripted(json!({"reserved": [], "end_tokens": []})).await;
    for marked in
        ["«<think>»", "x«<|a|>»«<think>» the", "\u{1}«<think>»\u{1}\u{1}«<|a|>»\u{1}", "a«§»b", "«<<|a|>>»"]
    {
        let literal = with_literals(marked);
        let expected = plain.tokenize(prompt(&literal.text)).await;
        assert_ne!(reserving.tokenize(prompt(&literal.text)).await, expected);
        assert_eq!(reserving.tokenize(literal).await, expected, "{marked}");
    }
    let think = reserving.tokenize(prompt("<think>")).await;
    let expected = [&think[..], &plain.tokenize(prompt("<think>")).await, &think].concat();
    assert_eq!(reserving.tokenize(with_literals("<think>«<think>»<think>")).await, expected);
}

#[tokio::test]
async fn the_start_token_is_added_on_request_and_only_once() {
    let worker = Worker::scripted(json!({"start_token": "<|go|>"})).await;
    let written = worker.tokenize(prompt("<|go|>a")).await;
    assert_eq!(worker.tokenize(prompt("a")).await, written[1..]);
    for text in ["a", "<|go|>a"] {
        assert_eq!(worker.tokenize(Prompt { add_start: true, ..prompt(text) }).await, written);
    }
}

#[tokio::test]
async fn a_prompt_past_the_context_is_refused_with_both_counts() {
    let worker = Worker::scripted(json!({"context": 50})).await;
    assert_eq!(worker.generate(request(&"x".repeat(49), 9)).await.tokens.len(), 1);
    for length in [50, 5000] {
        let refused = worker.generate(request(&"x".repeat(length), 9)).await.refused.unwrap();
        assert_eq!(
            (refused.kind(), refused.prompt_tokens, refused.limit),
            (Kind::ContextOverflow, length as u32, 49)
        );
    }
}

#[tokio::test]
async fn the_length_of_a_huge_prompt_is_estimated() {
    let worker = Worker::scripted(json!({"context": 50})).await;
    let refused = worker.generate(request(&"é".repeat(10_000_000), 9)).await.refused.unwrap();
    assert!(refused.kind() == Kind::ContextOverflow && refused.message.contains("about 10000000 tokens"));
}

#[tokio::test]
async fn a_bad_request_is_refused_by_name_and_the_worker_carries_on() {
    let worker = Worker::scripted(json!({})).await;
    let sampled = |sampling| GenerateRequest { sampling: Some(sampling), ..ask("Hi", 9) };
    let literal = |start, end| GenerateRequest {
        prompt: Some(Prompt { literals: vec![ByteRange { start, end }], ..prompt("é") }),
        ..ask("Hi", 9)
    };
    for (request, named) in [
        (request("", 9), "empty"),
        (sampled(Sampling { temperature: f32::NAN, ..seeded(1) }), "temperature"),
        (sampled(Sampling { top_p: 1.5, ..seeded(1) }), "top_p"),
        (sampled(Sampling { logit_bias: [(99_999, 1.0)].into(), ..seeded(1) }), "token 99999"),
        (GenerateRequest { generated: vec![u32::MAX], ..ask("Hi", 9) }, "cannot continue"),
        (GenerateRequest { logprobs: Some(1000), ..ask("Hi", 9) }, "at most 64"),
        (GenerateRequest { stop: vec!["x".into(); 2000], ..ask("Hi", 9) }, "at most 1024"),
        (literal(1, 2), "literal"),
        (literal(0, 9), "literal"),
    ] {
        let refused = worker.generate(request).await.refused.unwrap();
        assert!(refused.kind() == Kind::Invalid && refused.message.contains(named), "{refused:?}");
    }
    assert_eq!(worker.generate(ask("Hi", 9)).await.text, "OK.");
}
