//! Mixed requests, with cancellations, slow readers and kills, after which the service must be no larger.
//!
//! DROVER_SOAK_REQUESTS sets how many for the scripted worker, and DROVER_SOAK_SECONDS how long for GGUF.

use std::cell::Cell;
use std::fs;
use std::time::{Duration, Instant};

use drover_tests::chat::{ask, ask_with};
use drover_tests::service::{Home, PATIENCE, Service, signal, until};
use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{call, count, until_idle};

const ROUNDS: u32 = 10;
/// The later rounds have no kills, which would hide a worker's own growth.
const ROUNDS_WITH_KILLS: u32 = 5;
const SLOW_READ: Duration = Duration::from_millis(3);
const ANSWER: &str = "The drover and his dog bring 300 sheep down from the hills. 🐑";

#[tokio::test]
async fn the_scripted_worker() {
    let rules = json!([
        {"last_turn_contains": "Run it", "reply": call("terminal", json!({"command": "echo ran >file; cat file"}))},
        {"reply": ANSWER},
    ]);
    let script = json!({"rules": rules, "draft_tokens": 8});
    let service =
        Home::default().scripted("m", &script, "context = 4096\ncache_tokens = 16384").serve().await;
    let each_round = count("DROVER_SOAK_REQUESTS", 2000) / ROUNDS;
    let load =
        Load { clients: 16, kill_every: each_round.min(1000) / 2, max_tokens: 500, answer: Some(ANSWER) };
    soak(&service, &load, |sent, _| sent < each_round).await;
}

#[tokio::test]
async fn the_gguf_worker() {
    let home = Home::default().starter("m", "tools-q8_0.gguf", "context = 512\ncache_tokens = 1024");
    let service = home.serve().await;
    let each_round = Duration::from_secs(count("DROVER_SOAK_SECONDS", 0).into()) / ROUNDS;
    let load = Load {
        clients: 4,
        kill_every: if each_round.is_zero() { 3 } else { 40 },
        max_tokens: 8,
        answer: None,
    };
    soak(&service, &load, |sent, time| sent < 4 || time < each_round).await;
}

struct Load {
    clients: usize,
    kill_every: u32,
    max_tokens: u32,
    /// Known only for the scripted worker.
    answer: Option<&'static str>,
}

/// Of the idle service. Memory is resident KiB.
#[derive(Clone, Copy, Debug)]
struct Size {
    memory: u64,
    descriptors: usize,
    children: usize,
    worker_memory: u64,
    worker_descriptors: usize,
}

async fn soak(service: &Service, load: &Load, goes_on: impl Fn(u32, Duration) -> bool) {
    #[allow(deprecated, reason = "as in the product")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let baseline = size_when_idle(service, None).await;
    let (total, kills, mut sizes) = (Cell::new(0), Cell::new(0), Vec::new());
    for round in 0..ROUNDS {
        let (began, first) = (Instant::now(), total.get());
        let http = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        let client = async |_| {
            while goes_on(total.get() - first, began.elapsed()) {
                let number = total.replace(total.get() + 1);
                if round < ROUNDS_WITH_KILLS && (number + 1) % load.kill_every == 0 {
                    for worker in service.workers().await.iter().filter(|worker| worker.state == "ready") {
                        signal(worker.pid, Signal::SIGKILL);
                        kills.set(kills.get() + 1);
                    }
                }
                request(service, &http, load, number).await;
            }
        };
        join_all((0..load.clients).map(client)).await;
        drop(http);
        sizes.push(size_when_idle(service, Some(baseline)).await);
        println!("{} requests, {} kills: {:?}", total.get(), kills.get(), sizes[round as usize]);
    }

    let (halfway, last) = (sizes[ROUNDS_WITH_KILLS as usize], sizes[ROUNDS as usize - 1]);
    let is_flat = |before: u64, after: u64| after <= before + before / 10 + 8192;
    assert!(kills.get() > 0 && is_flat(sizes[1].memory, last.memory), "{sizes:#?}");
    assert!(is_flat(halfway.worker_memory, last.worker_memory), "{sizes:#?}");
    assert_eq!(last.worker_descriptors, baseline.worker_descriptors);
    let folders = fs::read_dir(service.home.path(".local/state/drover/tools"));
    assert_eq!(folders.map_or(0, Iterator::count), 0);
}

/// Panics unless the request gets the answer that it should.
async fn request(service: &Service, http: &reqwest::Client, load: &Load, number: u32) {
    let mut random = fastrand::Rng::with_seed(number.into());
    let prompt =
        format!("Tell me about flock {}.{}", random.u32(..5000), " Please.".repeat(random.usize(..8)));
    let (kind, habit) = (random.u32(..100), random.u32(..10));
    let (leaves, is_slow) = (habit == 0, habit == 1);
    if kind < 30 {
        let uses_tool = kind == 0 && load.answer.is_some();
        let mut request = if uses_tool { ask_with("m", "Run it", &["terminal"]) } else { ask("m", &prompt) };
        request.max_tokens = Some(load.max_tokens);
        let mut reply = service.begin(request).await;
        while reply.next().await.is_some() {
            if leaves && reply.events.len() > 1 {
                return;
            }
            pause_if(is_slow).await;
        }
        reply.finish();
        assert!(load.answer.is_none_or(|answer| reply.text() == answer), "{:?}", reply.events);
        assert!(!uses_tool || reply.results().concat().trim() == "ran", "{:?}", reply.events);
        return;
    }

    let (messages, streams) = (json!([{"role": "user", "content": prompt}]), leaves || random.bool());
    let chat = json!({"model": "m", "messages": messages, "max_tokens": load.max_tokens, "stream": streams});
    let responses =
        json!({"model": "m", "input": prompt, "max_output_tokens": load.max_tokens, "stream": streams});
    let (path, body, status, ending) = match kind {
        ..55 => ("/v1/chat/completions", chat, 200, "data: [DONE]"),
        55..75 => ("/v1/messages", chat, 200, "event: message_stop"),
        75..92 => ("/v1/responses", responses, 200, "\"_messages\""),
        92..95 => ("/v1/chat/completions", json!({"model": "m", "messages": 1}), 400, "`messages`"),
        95..98 => ("/v1/messages", json!({"model": prompt, "messages": messages}), 404, "no model named"),
        _ => ("/metrics", Value::Null, 200, "# EOF"),
    };
    let url = format!("{}{path}", service.http);
    let mut response =
        if body.is_null() { http.get(url) } else { http.post(url).json(&body) }.send().await.unwrap();
    assert_eq!(response.status(), status, "{path}");
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.unwrap() {
        if leaves {
            return;
        }
        bytes.extend(chunk);
        pause_if(is_slow).await;
    }
    let (text, is_answer) = (String::from_utf8(bytes).unwrap(), kind < 92);
    assert!(text.contains(if is_answer && !streams { "\"usage\"" } else { ending }), "{text}");
    // Every reply repeats its whole text under `_messages`.
    assert!(!is_answer || text.contains(load.answer.unwrap_or("\"_messages\"")), "{text}");
}

async fn pause_if(is_slow: bool) {
    if is_slow {
        tokio::time::sleep(SLOW_READ).await;
    }
}

/// Waits until the descriptors and processes are back at the `baseline`.
async fn size_when_idle(service: &Service, baseline: Option<Size>) -> Size {
    service.chat(drover_proto::v1::ChatRequest { max_tokens: Some(1), ..ask("m", "Hi") }).await.finish();
    until_idle(service).await;
    let (pid, worker) = (service.process.id(), service.workers().await[0].pid);
    let list = |pid: u32, what: &str| fs::read_dir(format!("/proc/{pid}/{what}")).unwrap().flatten();
    let status = |pid: &dyn std::fmt::Display, key: &str| -> Option<u64> {
        let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        text.split_once(key)?.1.split_whitespace().next()?.parse().ok()
    };
    until("the descriptors and processes are as at the start", async || {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let size = Size {
            memory: status(&pid, "VmRSS:")?,
            descriptors: list(pid, "fd").count(),
            children: processes
                .filter(|it| status(&it.file_name().display(), "PPid:") == Some(pid.into()))
                .count(),
            worker_memory: status(&worker, "VmRSS:")?,
            worker_descriptors: list(worker, "fd").count(),
        };
        let is_back = |it: Size| size.descriptors <= it.descriptors && size.children == it.children;
        baseline.is_none_or(is_back).then_some(size)
    })
    .await
}
