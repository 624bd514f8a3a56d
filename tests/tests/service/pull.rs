//! Pulling through the commands, from a hub on loopback. The fleet's own tests cover its faults.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use drover_tests::service::{Home, run};
use drover_tests::worker::starter;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Serves `owner/repo` with one file, and gives a home that uses it.
async fn home_with_hub(file: &'static str, bytes: Vec<u8>) -> Home {
    let lfs = json!({"oid": hex::encode(Sha256::digest(&bytes)), "size": bytes.len()});
    let tree =
        json!([{"type": "file", "path": file, "size": bytes.len(), "oid": "0".repeat(40), "lfs": lfs}]);
    let bytes = Arc::new(axum::body::Bytes::from(bytes));
    let hub = Router::new()
        .route(
            "/api/models/owner/repo/revision/main",
            get(async || json!({"sha": "a".repeat(40)}).to_string()),
        )
        .route("/api/models/owner/repo/tree/{commit}", get(async move || tree.to_string()))
        .route("/owner/repo/resolve/{*rest}", get(async move |_: Path<String>| (*bytes).clone()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, hub).into_future());
    Home::default().env("HF_ENDPOINT", &endpoint).env("HF_HUB_OFFLINE", "0")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_downloads_its_model_into_the_cache_and_then_works_offline() {
    let home = home_with_hub("toy-Q8_0.gguf", std::fs::read(starter("tools-q8_0.gguf")).unwrap()).await;
    let args = ["run", "-m", "owner/repo", "--tools", "python", "--temperature", "0", "Hello!"];
    let ran = run(home.drover(&args));
    assert!(
        ran.stderr.contains("Downloading owner/repo (144.") && ran.stdout.starts_with("Hello!"),
        "{ran:?}"
    );
    assert!(home.path(".cache/huggingface/hub/models--owner--repo/refs/main").exists());

    // Damage that leaves the length as it was shows only in the hash.
    let blob = home.path(&format!(
        ".cache/huggingface/hub/models--owner--repo/snapshots/{}/toy-Q8_0.gguf",
        "a".repeat(40)
    ));
    let sound = std::fs::read(&blob).unwrap();
    std::fs::OpenOptions::new().write(true).open(&blob).unwrap().write_all_at(b"damage", 100 << 20).unwrap();
    assert_eq!(run(home.drover(&["pull", "owner/repo"])).code, Some(0));
    assert!(std::fs::read(&blob).unwrap() == sound);

    let home = home.env("HF_HUB_OFFLINE", "1");
    assert_eq!(run(home.drover(&["pull", "hf:owner/repo"])).stdout, "owner/repo:Q8_0\n");
    let listed: Value = serde_json::from_str(&run(home.drover(&["ls", "--json"])).stdout).unwrap();
    assert_eq!([&listed[0]["name"], &listed[0]["backend"]], ["owner/repo:Q8_0", "gguf"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_architecture_that_no_worker_runs_is_refused_before_the_download() {
    let mut bytes = std::fs::read(starter("tools-q8_0.gguf")).unwrap();
    bytes.truncate(4 << 20);
    let at = bytes.windows(5).position(|word| word == b"llama").unwrap();
    bytes[at..at + 5].copy_from_slice(b"vicun");
    let home = home_with_hub("toy-Q8_0.gguf", bytes).await;
    let ran = run(home.drover(&["pull", "owner/repo"]));
    assert!(
        ran.code == Some(1) && ran.stderr.contains("not supported") && ran.stderr.contains("vicun"),
        "{ran:?}"
    );
    assert!(!home.path(".cache/huggingface/hub/models--owner--repo/blobs").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_models_draft_is_downloaded_with_it() {
    let parrot = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("models/parrot.gguf");
    let home = home_with_hub("toy-Q8_0.gguf", std::fs::read(&parrot).unwrap()).await;
    let home = home.config(&format!("[models.m]\nsource = {}\ndraft = 'owner/repo'", json!(parrot)));
    assert_eq!(run(home.drover(&["pull", "m"])).stdout, "m\n");
    assert!(run(home.drover(&["ls"])).stdout.contains("owner/repo"));
}
