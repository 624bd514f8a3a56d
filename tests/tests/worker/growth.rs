//! The cache starts small, and grows only as requests need.

use drover_tests::worker::{Worker, request};
use futures::future::join_all;
use serde_json::{Value, json};

async fn start(script: Value) -> Worker {
    Worker::scripted_with(script, |load| {
        (load.context, load.first_cache_tokens, load.cache_tokens) = (3000, 512, 4000);
        load.prompt_cache_memory = 1 << 24;
    })
    .await
}

#[tokio::test]
async fn running_requests_grow_it_and_idle_prefixes_only_once_they_are_missed() {
    for forks in ["share", "pages", "copy"] {
        let worker = start(json!({"forks": forks, "rules": [{"random": {}}]})).await;
        for letter in ["a", "b", "c"] {
            worker.generate(request(&letter.repeat(400), 5)).await;
        }
        assert_eq!(worker.status().await.cache_tokens, 512);
        assert_eq!(worker.generate(request(&"a".repeat(400), 5)).await.cached_tokens, 384);
        assert_eq!(worker.status().await.cache_tokens, 1024);

        let long = ["x", "y", "z"].map(|letter| worker.generate(request(&letter.repeat(2900), 50)));
        assert!(join_all(long).await.iter().all(|answer| answer.tokens.len() == 50));
        assert!((2950..=4000).contains(&worker.status().await.cache_tokens));
    }
}

#[tokio::test]
async fn without_the_memory_to_grow_only_the_request_that_needs_it_fails() {
    let worker = start(json!({"memory_tokens": 800})).await;
    assert_eq!(worker.generate(request(&"a".repeat(700), 5)).await.text, "OK.");
    let status = worker.try_generate(request(&"b".repeat(2000), 5)).await.unwrap_err();
    assert!(status.message().contains("stop what else uses it"), "{status}");
    assert_eq!(worker.generate(request(&"c".repeat(700), 5)).await.text, "OK.");
}
