//! A seeded run that kills and freezes workers under concurrent streams.
//!
//! DROVER_FAULTS sets how many for the scripted worker, and DROVER_ENGINE_FAULTS for each real engine.

use std::cell::Cell;
use std::time::Duration;

use drover_proto::v1::chat_event::Event;
use drover_proto::v1::{ChatRequest, ResponseFormat};
use drover_tests::chat::{Reply, ask};
use drover_tests::service::{Home, Service, signal, until};
use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::count;

const CLIENTS: usize = 6;

#[tokio::test]
async fn scripted_streams_keep_their_exact_text() {
    let script = json!({"rules": [{"random": {"seed": 9, "bytes": 150}}], "step_ms": 1, "draft_tokens": 31});
    let home = Home::default().config("[fleet]\nstall_timeout = '1s'");
    let service = home.scripted("calm", &script, "").scripted("m", &script, "parallel = 4").serve().await;
    let request = |model, number: usize| ChatRequest {
        temperature: Some(0.9),
        seed: Some(number as u64 % 12),
        repetition_penalty: Some(1.1),
        ..ask(model, &format!("Stream {}", number % 12))
    };
    let expected = join_all((0..12).map(|number| service.chat(request("calm", number)))).await;
    let check = |number: usize, reply: &Reply| assert_eq!(reply.text(), expected[number % 12].text());
    storm(&service, count("DROVER_FAULTS", 40), 20, |number| request("m", number), check).await;
}

/// Logits vary with the batch, so a grammar fixes the text: a lost or repeated byte would show in it.
#[tokio::test]
async fn real_engines_lose_and_repeat_nothing() {
    let text = json!("One 🐑, two 羊, three moutons; four and five.");
    let format = ResponseFormat { schema: json!({"const": text}).to_string(), ..ResponseFormat::default() };
    for file in ["tools-q8_0.gguf", "tools"] {
        let service = Home::default().starter("m", file, "context = 512\nparallel = 4").serve().await;
        let request = |_| ChatRequest {
            response_format: Some(format.clone()),
            temperature: Some(1.0),
            ..ask("m", "Hi")
        };
        let check = |_, reply: &Reply| {
            assert_eq!(serde_json::from_str::<serde_json::Value>(&reply.text()).unwrap(), text)
        };
        storm(&service, count("DROVER_ENGINE_FAULTS", 3), 0, request, check).await;
    }
}

/// Every `freeze_every`th fault is a SIGSTOP, and the others are SIGKILLs.
async fn storm(
    service: &Service,
    faults: u32,
    freeze_every: u32,
    request: impl Fn(usize) -> ChatRequest,
    check: impl Fn(usize, &Reply),
) {
    let (calm, streams, restarts, pieces) = (Cell::new(false), Cell::new(0), Cell::new(0), Cell::new(0u64));
    let client = async |_| {
        while !calm.get() {
            let number = streams.replace(streams.get() + 1);
            let mut reply = service.begin(request(number)).await;
            while let Some(event) = reply.next().await {
                pieces.set(pieces.get() + u64::from(matches!(event, Event::Text(_))));
            }
            let reply = reply.end().await;
            assert_eq!(reply.finish().reason, "stop");
            check(number, &reply);
            restarts.set(restarts.get() + reply.count("worker_restarted"));
        }
    };
    let killer = async {
        let (mut random, mut last) = (fastrand::Rng::with_seed(1), 0);
        for fault in 1..=faults {
            let ready = async || {
                service
                    .workers()
                    .await
                    .into_iter()
                    .find(|w| w.model == "m" && w.state == "ready" && w.pid != last)
            };
            last = until("a new worker is ready", ready).await.pid;
            // A worker that never gets to produce a token is a broken model, which rightly fails its requests.
            let enough = pieces.get() + random.u64(4..60);
            until("tokens flow", async || (pieces.get() >= enough).then_some(())).await;
            tokio::time::sleep(Duration::from_micros(random.u64(0..3000))).await;
            signal(
                last,
                if fault.checked_rem(freeze_every) == Some(0) { Signal::SIGSTOP } else { Signal::SIGKILL },
            );
        }
        calm.set(true);
    };
    tokio::join!(killer, join_all((0..CLIENTS).map(client)));
    println!("{faults} faults, {} streams, {} restarts seen by clients", streams.get(), restarts.get());
    assert!(restarts.get() >= faults as usize / 2);
}
