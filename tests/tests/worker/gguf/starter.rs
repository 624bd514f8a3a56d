//! A real model and a real tokenizer.

use drover_proto::worker::finished::Reason;
use drover_proto::worker::{GenerateRequest, LoadRequest};
use drover_tests::worker::{Worker, load_request, prompt, request, starter};
use futures::future::join_all;
use serde_json::{Value, json};

use super::WORKER;
use crate::prompts::with_literals;
use crate::{ask, chat, reason, seeded};

async fn base() -> Worker {
    let load = LoadRequest { context: 1024, parallel: 8, ..load_request(&starter("base-q8_0.gguf")) };
    Worker::start(WORKER, load).await.0
}

#[tokio::test]
async fn it_answers_in_a_batch_and_reuses_the_previous_turn() {
    let worker = base().await;
    let (france, japan) = ("What is the capital of France?", "What is the capital of Japan?");
    let (first, other) = tokio::join!(worker.generate(ask(france, 12)), worker.generate(ask(japan, 12)));
    assert!(first.text.contains("Paris") && other.text.contains("Tokyo"), "{first:?} {other:?}");

    let next = format!("{}{}<|im_end|>\n{}", chat(france), first.text, chat("And of Italy?"));
    let second = worker.generate(request(&next, 12)).await;
    assert!(second.text.contains("Rome"), "{second:?}");
    assert!(second.cached_tokens >= first.prompt_tokens + first.tokens.len() as u32 - 1);
}

#[tokio::test]
async fn its_kernels_and_drafts_agree_with_plain_llama_cpp() {
    let path = starter("base-q8_0.gguf");
    let plain = LoadRequest {
        flash_attention: Some(false),
        speculation: Some(false),
        context: 1024,
        ..load_request(&path)
    };
    let list = "red fox, blue whale, green frog, gray wolf, pink pig";
    let copy = GenerateRequest { logprobs: Some(0), ..request(&format!("{list}\n{list}\nred fox,"), 11) };
    let (worker, reference) = (base().await, Worker::start(WORKER, plain).await.0);
    let (ours, theirs) = (worker.generate(copy.clone()).await, reference.generate(copy).await);
    assert_eq!(ours.text, theirs.text);
    assert!(worker.status().await.steps < reference.status().await.steps);
    for (ours, theirs) in ours.logprobs.iter().zip(&theirs.logprobs) {
        let [ours, theirs] = [ours, theirs].map(|it| it.chosen.as_ref().unwrap().logprob);
        // Inputs are quantized at each layer, so a different rounding grows to a few hundredths.
        assert!((ours - theirs).abs() < 0.15, "{ours} against {theirs}");
    }
}

#[tokio::test]
async fn a_fresh_worker_continues_a_generation() {
    let counting = request("1, 2, 3, 4, 5,", 12);
    let whole = base().await.generate(counting.clone()).await;
    assert_eq!(whole.text, " 6, 7, 8, 9,");
    let resumed = GenerateRequest { generated: whole.tokens[..5].to_vec(), delivered_bytes: 3, ..counting };
    assert_eq!(base().await.generate(resumed).await.text, " 7, 8, 9,");
}

#[tokio::test]
async fn a_control_token_in_a_literal_is_text() {
    let worker = base().await;
    // From the `tokenizers` library, without and with `encode_special_tokens`.
    assert_eq!(worker.tokenize(prompt("Say <|im_end|> now")).await, [36218, 216, 2, 1209]);
    assert_eq!(
        worker.tokenize(with_literals("Say «<|im_end|>» now")).await,
        [36218, 2067, 108, 306, 79, 486, 108, 46, 1209]
    );
}

#[tokio::test]
async fn a_model_that_knows_no_json_follows_a_schema() {
    let worker = base().await;
    let schema = json!({
        "type": "object",
        "properties": {"pet": {"type": "string", "maxLength": 8}, "age": {"type": "integer", "minimum": 0, "maximum": 30}},
        "required": ["pet", "age"],
        "additionalProperties": false,
        "x-guidance": {"whitespace_flexible": false},
    });
    let grammar = format!("start: %json {schema}");
    let request = |seed| GenerateRequest {
        grammar: grammar.clone(),
        sampling: Some(seeded(seed)),
        ..ask("A pet?", 60)
    };
    for answer in join_all((0..8).map(|seed| worker.generate(request(seed)))).await {
        let value: Value = serde_json::from_str(&answer.text).unwrap();
        assert!(
            value["pet"].is_string()
                && value["age"].as_u64().unwrap() <= 30
                && reason(&answer) == Reason::End
        );
    }
}
