//! Who is in each step: joining, leaving, waiting and being preempted.

use drover_proto::worker::GenerateRequest;
use drover_tests::worker::{Worker, request};
use futures::future::join_all;
use serde_json::json;

use crate::{ask, steps};

fn endless() -> GenerateRequest {
    GenerateRequest { max_tokens: None, ..ask("forever", 0) }
}

async fn worker(parallel: u32) -> Worker {
    let rules = json!([{"contains": "forever", "then_repeat": "la "}]);
    let script = json!({"rules": rules, "step_ms": 2, "batch_tokens": 16, "record_steps": "steps"});
    Worker::scripted_with(script, |load| load.parallel = parallel).await
}

#[tokio::test]
async fn requests_join_and_leave_a_batch_of_at_most_parallel() {
    let worker = worker(3).await;
    let mut streams = vec![worker.begin(endless()).await.unwrap(), worker.begin(endless()).await.unwrap()];
    assert_eq!(worker.generate(ask("Hi", 9)).await.text, "OK.");
    streams.push(worker.begin(endless()).await.unwrap());
    let queued = worker.begin(ask("Hi", 9)).await.unwrap();
    worker.until(|status| (status.running, status.waiting) == (3, 1)).await;
    streams.remove(0);
    assert_eq!(queued.finish().await.unwrap().text, "OK.");
    assert_eq!(steps(&worker).iter().map(|&(_, sequences)| sequences).max(), Some(3));
}

#[tokio::test]
async fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let worker = worker(3).await;
    let mut stream = worker.begin(endless()).await.unwrap();
    stream.advance().await.unwrap();
    let _long = worker.begin(request(&"x".repeat(250_000), 1)).await.unwrap();
    let before = worker.until(|status| status.running == 2).await.steps as usize;
    assert_eq!(worker.generate(ask(&"y".repeat(100), 9)).await.text, "OK.");
    assert_eq!(worker.until(|status| status.running <= 2).await.running, 2);
    assert!(steps(&worker)[before..].iter().all(|&(tokens, sequences)| tokens == 16 && sequences >= 2));
}

#[tokio::test]
async fn dropping_a_stream_cancels_it_in_the_queue_in_prefill_and_in_decoding() {
    let worker = worker(1).await;
    for running in [endless(), request(&"x".repeat(250_000), 1)] {
        let before = worker.status().await.steps;
        let stream = worker.begin(running).await.unwrap();
        let queued = worker.begin(endless()).await.unwrap();
        worker.until(|status| status.waiting == 1 && status.steps > before + 5).await;
        drop(queued);
        assert_eq!(worker.until(|status| status.waiting == 0).await.running, 1);
        drop(stream);
        let idle = worker.until(|status| status.running == 0).await;
        assert!(idle.busy_ms == 0 && idle.steps < before + 10_000, "{idle:?}");
    }
}

#[tokio::test]
async fn a_burst_of_cancellations_does_not_break_the_connection() {
    let worker = worker(2).await;
    let mut survivor = worker.begin(endless()).await.unwrap();
    for _ in 0..5 {
        let requests = join_all((0..300).map(|_| worker.begin(endless())));
        drop(tokio::time::timeout(std::time::Duration::from_millis(1), requests).await);
    }
    assert_eq!(worker.generate(ask("Hi", 9)).await.text, "OK.");
    assert!(survivor.advance().await.unwrap());
}

#[tokio::test]
async fn a_stream_that_nobody_reads_holds_up_nobody() {
    let worker =
        Worker::scripted_with(json!({"rules": [{"then_repeat": "z"}]}), |load| load.parallel = 1).await;
    let unread = worker.begin(GenerateRequest { logprobs: Some(64), ..ask("Hi", 6000) }).await.unwrap();
    assert_eq!(worker.generate(ask("Hi", 3)).await.text, "zzz");
    let answer = unread.finish().await.unwrap();
    assert_eq!((answer.text, answer.logprobs.len()), ("z".repeat(6000), 6000));
}

#[tokio::test]
async fn the_youngest_is_preempted_when_the_cache_fills_and_then_finishes() {
    let script =
        json!({"rules": [{"then_repeat": "abc"}], "context": 400, "step_ms": 2, "record_steps": "steps"});
    let worker = Worker::scripted(script).await;
    let older = worker.begin(request("1", 390)).await.unwrap();
    let younger = worker.begin(request("2", 390)).await.unwrap();
    for stream in [older, younger] {
        let answer = stream.finish().await.unwrap();
        assert_eq!((answer.text, answer.cached_tokens), ("abc".repeat(130), 0));
    }
    // They ran together, then the older ran alone, and then the younger's evicted tokens were computed again.
    let steps = steps(&worker);
    let parting = steps.iter().rposition(|&(_, sequences)| sequences == 2).unwrap();
    assert!(steps[parting + 1..].iter().any(|&(tokens, _)| tokens > 1));
}
