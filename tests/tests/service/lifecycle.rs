//! Loading, sharing, queueing, evicting and expiring, with real processes.

use drover_proto::v1::{ChatRequest, LoadRequest, Message, UnloadRequest};
use drover_tests::chat::ask;
use drover_tests::service::{Home, is_running, until};
use futures::future::join_all;
use serde_json::json;
use tonic::Code;

use crate::{endless, worker_pid};

/// One scripted worker fits in this, and two do not.
const ROOM_FOR_ONE: &str = "[fleet]\nmemory_limit = '25MiB'";

#[tokio::test]
async fn requests_that_arrive_together_share_one_load_and_one_batch() {
    let script = json!({"rules": [{"random": {"seed": 1, "bytes": 300}}], "load_ms": 200, "step_ms": 2, "record_loads": "loads", "record_steps": "steps"});
    let service = Home::default().scripted("m", &script, "parallel = 4").serve().await;
    let replies = join_all((0..10).map(|n| service.chat(ask("m", &format!("{n}"))))).await;
    assert!(replies.iter().all(|reply| reply.finish().reason == "stop"));
    assert_eq!(service.home.records("loads").len(), 1);
    assert_eq!(
        service.home.records("steps").iter().filter_map(|step| step["sequences"].as_u64()).max(),
        Some(4)
    );
}

#[tokio::test]
async fn a_model_that_is_answering_is_not_evicted_for_another() {
    let home =
        Home::default().config(ROOM_FOR_ONE).scripted("a", &endless(), "").scripted("b", &json!({}), "");
    let service = home.serve().await;
    let mut first = service.begin(ask("a", "Go on.")).await;
    first.until("text").await;
    let second = service.begin(ask("b", "Hi")).await;
    let pid = worker_pid(&service, "a", "draining").await;
    first.until("text").await;
    assert_eq!((service.workers().await.len(), first.count("worker_restarted")), (1, 0));
    drop(first);
    assert_eq!(second.end().await.text(), "OK.");
    assert!(!is_running(pid));
}

#[tokio::test]
async fn a_full_queue_is_refused_at_once() {
    let service = Home::default()
        .config("[fleet]\nmax_queue = 1")
        .scripted("m", &endless(), "parallel = 1")
        .serve()
        .await;
    let mut running = service.begin(ask("m", "Go on.")).await;
    running.until("text").await;
    let both = [(); 2].map(|()| Box::pin(service.chat(ask("m", "short"))));
    let (refused, _, mut waiting) = futures::future::select_all(both).await;
    assert_eq!(refused.status().code(), Code::ResourceExhausted);
    drop(running);
    assert_eq!(waiting.remove(0).await.text(), "Done.");
}

#[tokio::test]
async fn a_load_that_runs_out_of_memory_evicts_and_tries_again() {
    let service = Home::default()
        .scripted("old", &json!({}), "")
        .scripted("tight", &json!({"out_of_memory": 1}), "")
        .scripted("hopeless", &json!({"out_of_memory": true, "record_loads": "loads"}), "")
        .serve()
        .await;
    for model in ["old", "tight"] {
        assert_eq!(service.chat(ask(model, "Hi")).await.text(), "OK.");
    }
    assert_eq!(Vec::from_iter(service.workers().await.into_iter().map(|worker| worker.model)), ["tight"]);
    assert_eq!(service.chat(ask("hopeless", "Hi")).await.status().code(), Code::ResourceExhausted);
    assert_eq!(service.home.records("loads").len(), 4);
}

#[tokio::test]
async fn an_idle_model_expires_and_a_preloaded_one_stays() {
    let home = Home::default().config("[fleet]\nkeep_alive = 0");
    let service =
        home.scripted("brief", &json!({}), "").scripted("kept", &json!({}), "preload = true").serve().await;
    worker_pid(&service, "kept", "ready").await;
    assert_eq!(service.chat(ask("brief", "Hi")).await.text(), "OK.");
    let left =
        until("one is left", async || Some(service.workers().await).filter(|workers| workers.len() == 1))
            .await;
    assert_eq!((&*left[0].model, left[0].expires_in_seconds), ("kept", None));
}

#[tokio::test]
async fn unloading_waits_for_the_turn_in_flight() {
    let service = Home::default().scripted("m", &endless(), "").serve().await;
    let mut reply = service.begin(ask("m", "Go on.")).await;
    reply.until("text").await;
    let mut models = service.models();
    let unloading = tokio::spawn(async move { models.unload(UnloadRequest { model: "m".into() }).await });
    let pid = worker_pid(&service, "m", "draining").await;
    reply.until("text").await;
    drop(reply);
    assert_eq!(unloading.await.unwrap().unwrap().get_ref().stopped, 1);
    assert!(!is_running(pid));
}

#[tokio::test]
async fn a_conversation_returns_to_the_replica_that_holds_it() {
    let service = Home::default().scripted("m", &json!({}), "replicas = 2").serve().await;
    assert_eq!(
        service.models().load(LoadRequest { model: "m".into() }).await.unwrap().get_ref().workers.len(),
        2
    );
    let mut chats = ["a", "b", "c"].map(|letter| ask("m", &letter.repeat(500)));
    for (turn, chat) in [0, 1, 2, 2, 1, 1, 0, 2, 0].into_iter().enumerate() {
        let request: &mut ChatRequest = &mut chats[chat];
        let finish = service.chat(request.clone()).await.finish().clone();
        assert_eq!(finish.usage.unwrap().cached_tokens > 500, turn >= 3, "turn {turn}");
        request.messages.extend(finish.messages);
        request.messages.push(Message { role: "user".into(), content: "More.".into(), ..Message::default() });
    }
}
