//! MLX is lazy, and keeps whatever an unevaluated array depends on.

use std::process::Command;

use super::{Engine, cases, digits, noise};

cases!(check {
    mlx_does_not_grow_as_it_works: Mlx;
});

async fn check(engine: Engine) {
    let worker = engine.model("qwen3").start().await;
    let mut resident = Vec::new();
    for seed in 0..8 {
        // Some steps of this prompt have no logits, so nothing but the cache asks for their results.
        worker.generate(noise(&digits(seed, 700), 100)).await;
        let output =
            Command::new("ps").args(["-o", "rss=", "-p", &worker.pid().to_string()]).output().expect("ps");
        resident.push(String::from_utf8_lossy(&output.stdout).trim().parse::<u64>().expect("KiB"));
    }
    println!("resident KiB: {resident:?}");
    assert!(resident[7] < resident[2] + 32 * 1024, "{resident:?}");
}
