//! Measures the pause in an answer whose worker is killed, against a cold load plus the replay.
//!
//! Run it after `make build starter`: `cargo run --release -p drover-tests --example recovery`.

use std::time::Instant;

use drover_proto::v1::{ChatRequest, UnloadRequest};
use drover_tests::chat::ask;
use drover_tests::service::{Home, signal};
use drover_tests::worker::starter;
use nix::sys::signal::Signal;

const ROUNDS: usize = 9;
const TOKENS_BEFORE_THE_KILL: usize = 64;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), tonic::Status> {
    let config = format!("[models.m]\nsource = {}", serde_json::json!(starter("tools-q8_0.gguf")));
    let service = Home::default().config(&config).serve().await;
    // Without its end tokens, the model goes on until it is stopped.
    let request =
        |prompt: &str| ChatRequest { logit_bias: [(0, -100.0), (2, -100.0)].into(), ..ask("m", prompt) };
    let prompt = "Write a long story about a drover and his dog. ".repeat(20);

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mut reply = service.begin(request(&prompt)).await;
        for _ in 0..TOKENS_BEFORE_THE_KILL {
            reply.until("text").await;
        }
        let pid = service.workers().await.first().map_or(0, |worker| worker.pid);
        let (killed, so_far) = (Instant::now(), reply.text());
        signal(pid, Signal::SIGKILL);
        reply.until("worker_restarted").await;
        reply.until("text").await;
        let pause = killed.elapsed().as_secs_f64();
        drop(reply);

        // The same number of tokens, given to a model that is not loaded.
        service.models().unload(UnloadRequest { model: "m".into() }).await?;
        let asked = Instant::now();
        service.begin(request(&format!("{prompt}{so_far}"))).await.until("text").await;
        rounds.push((pause, asked.elapsed().as_secs_f64()));
    }

    rounds.sort_by(|(a, b), (c, d)| (a / b).total_cmp(&(c / d)));
    for (label, (pause, cold)) in
        [("best", rounds[0]), ("median", rounds[ROUNDS / 2]), ("worst", rounds[ROUNDS - 1])]
    {
        println!(
            "{label}: a pause of {pause:.2} s, over a cold load and replay of {cold:.2} s: {:.2}",
            pause / cold
        );
    }
    Ok(())
}
