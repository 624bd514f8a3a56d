//! How a worker starts, fails and ends.

use std::process::Command;

use drover_tests::worker::{Worker, binary};
use serde_json::json;
use tonic::Code;

use crate::ask;

#[tokio::test]
async fn a_worker_exits_when_its_input_closes_even_in_mid_load() {
    let (mut worker, load) =
        Worker::spawn_scripted(&json!({"load_ms": 999_000, "record_loads": "loads"})).await;
    let mut client = worker.client.clone();
    let loading = tokio::spawn(async move { client.load(load).await });
    worker.until(|_| worker.file("loads").exists()).await;
    worker.orphan();
    assert!(worker.exited().await.success());
    assert!(loading.await.unwrap().is_err());
}

#[tokio::test]
async fn a_stuck_engine_shows_in_the_status_and_does_not_keep_the_process_alive() {
    let mut worker = Worker::scripted(json!({"faults": [{"action": "hang", "after": "OK"}]})).await;
    let _stream = worker.begin(ask("Hi", 9)).await.unwrap();
    let stuck = worker.until(|status| status.steps >= 2 && status.busy_ms > 100).await;
    let later = worker.until(|status| status.busy_ms > stuck.busy_ms + 100).await;
    assert_eq!((later.steps, later.running), (2, 1));
    worker.orphan();
    assert!(worker.exited().await.success());
}

#[tokio::test]
async fn a_dead_engine_takes_the_process_and_every_request_with_it() {
    for (action, reason) in
        [("panic", "engine panicked: a scripted panic"), ("error", "a scripted engine error")]
    {
        let faults = json!([{"action": action, "contains": "poison"}]);
        let mut worker =
            Worker::scripted(json!({"rules": [{"then_repeat": "z"}], "step_ms": 5, "faults": faults})).await;
        let neighbour = worker.begin(ask("Hi", 99_999)).await.unwrap();
        assert!(worker.try_generate(ask("poison", 9)).await.is_err());
        assert!(neighbour.finish().await.is_err());
        assert_eq!(worker.exited().await.code(), Some(1));
        assert!(worker.log().lines().last().unwrap().contains(reason), "{}", worker.log());
    }
}

#[tokio::test]
async fn logits_that_are_not_numbers_fail_one_request_alone() {
    let worker =
        Worker::scripted(json!({"faults": [{"action": "nan", "contains": "poison", "after": "O"}]})).await;
    let (poisoned, neighbour) =
        tokio::join!(worker.try_generate(ask("poison", 9)), worker.generate(ask("Hi", 9)));
    let status = poisoned.unwrap_err();
    assert!(status.code() == Code::Aborted && status.message().contains("not numbers"), "{status}");
    assert_eq!(neighbour.text, "OK.");
}

#[tokio::test]
async fn a_failed_load_gives_its_reason() {
    for (script, code, reason) in [
        (json!({"fail_load": "tensor 7 is bent"}), Code::InvalidArgument, "tensor 7 is bent"),
        (json!({"out_of_memory": 1}), Code::ResourceExhausted, "out of memory"),
    ] {
        let (worker, load) = Worker::spawn_scripted(&script).await;
        let status = worker.load(load.clone()).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(reason), "{status}");
        assert_eq!(worker.load(load).await.unwrap_err().code(), Code::FailedPrecondition);
        assert_eq!(worker.try_generate(ask("Hi", 9)).await.unwrap_err().code(), Code::FailedPrecondition);
    }
}

#[test]
fn run_by_hand_a_worker_says_what_it_is() {
    let output = Command::new(binary("drover-worker-scripted")).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the scripted worker of Drover"));
}
