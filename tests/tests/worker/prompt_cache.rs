//! When prefixes leave the engine, and what becomes of their files. `conformance` shows that they come back right.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drover_proto::worker::{LoadRequest, PromptCacheLimit, StatusResponse};
use drover_tests::worker::{Worker, load_request, request};
use serde_json::{Value, json};
use tempfile::TempDir;

fn is_settled(status: &StatusResponse) -> bool {
    !status.is_saving && status.running + status.waiting == 0
}

async fn crowded(rewind: Option<u32>, step_ms: u32, memory: u64) -> Worker {
    let script =
        json!({"scans_whole_cache": true, "rewind": rewind, "step_ms": step_ms, "rules": [{"random": {}}]});
    Worker::scripted_with(script, |load| load.prompt_cache_memory = memory).await
}

fn conversation(letter: char) -> String {
    "s".repeat(640) + &letter.to_string().repeat(1000)
}

#[tokio::test]
async fn idle_prefixes_leave_an_engine_that_they_would_slow_and_stay_shared() {
    for rewind in [None, Some(20), Some(0)] {
        let worker = crowded(rewind, 1, 1 << 24).await;
        for letter in ['a', 'b', 'c'] {
            worker.generate(request(&conversation(letter), 3)).await;
        }
        worker.until(is_settled).await;
        worker.generate(request("Hi", 3)).await;
        let before = worker.until(is_settled).await;
        assert!(before.cache_used_tokens < 100, "{before:?}");

        let mut first = worker.begin(request(&conversation('a'), 100_000)).await.unwrap();
        first.advance().await.unwrap();
        let second = worker.generate(request(&conversation('b'), 3)).await;
        assert!(first.answer.cached_tokens >= 1600 && second.cached_tokens >= 1600, "{rewind:?}");
        assert!(worker.status().await.restored_tokens - before.restored_tokens <= 640 + 2 * 1000);
    }
}

#[tokio::test]
async fn a_prefix_that_the_prompt_cache_cannot_hold_stays_in_the_engine() {
    for memory in [0, 4000] {
        let worker = crowded(None, 0, memory).await;
        worker.generate(request(&conversation('a'), 3)).await;
        worker.until(is_settled).await;
        worker.generate(request("Hi", 50)).await;
        assert_eq!(worker.generate(request(&conversation('a'), 3)).await.cached_tokens, 1639);
    }
}

#[tokio::test]
async fn a_request_at_the_far_end_of_the_cache_moves_to_its_start_and_goes_on_unchanged() {
    let worker = crowded(None, 2, 1 << 24).await;
    let late = request(&"b".repeat(200), 1200);
    let mut early = worker.begin(request(&conversation('a').repeat(2), 100_000)).await.unwrap();
    early.advance().await.unwrap();
    let mut moved = worker.begin(late.clone()).await.unwrap();
    moved.advance().await.unwrap();
    drop(early);
    let answer = moved.finish().await.unwrap();
    assert!(worker.status().await.restored_tokens >= 192);
    assert_eq!(answer.text, crowded(None, 0, 0).await.generate(late).await.text);
}

#[tokio::test]
async fn a_lower_limit_frees_memory_at_once_and_spares_the_start_of_a_prefix() {
    let worker = crowded(None, 0, 1 << 24).await;
    worker.generate(request(&conversation('a'), 3)).await;
    worker.until(is_settled).await;
    worker.generate(request("Hi", 3)).await;
    let bytes = worker.status().await.prompt_cache_bytes / 2;
    let status =
        worker.client.clone().limit_prompt_cache(PromptCacheLimit { bytes }).await.unwrap().into_inner();
    assert!((1..=bytes).contains(&status.prompt_cache_bytes));
    assert!((640..900).contains(&worker.generate(request(&conversation('a'), 3)).await.cached_tokens));
}

/// A script and a folder that outlive their workers.
struct Disk(TempDir);

impl Disk {
    fn new(script: Value) -> Self {
        let disk = Self(TempDir::new().expect("a scratch folder"));
        fs::write(disk.0.path().join("script.json"), script.to_string()).expect("the script is written");
        disk
    }

    fn folder(&self) -> PathBuf {
        self.0.path().join("cache")
    }

    async fn start(&self, prompt_cache_disk: u64) -> Worker {
        let prompt_cache_folder = self.folder().display().to_string();
        let load = load_request(&self.0.path().join("script.json"));
        Worker::start(
            "drover-worker-scripted",
            LoadRequest { prompt_cache_disk, prompt_cache_folder, ..load },
        )
        .await
        .0
    }

    /// What a new worker finds of a conversation.
    async fn cached(&self, letter: char, limit: u64) -> u32 {
        let worker = self.start(limit).await;
        let answer = worker.generate(request(&conversation(letter), 9)).await;
        assert_eq!(answer.text, "OK.");
        worker.until(is_settled).await;
        answer.cached_tokens
    }

    fn files(&self) -> Vec<PathBuf> {
        let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        list(&self.folder()).flat_map(|folder| list(&folder).collect::<Vec<_>>()).collect()
    }
}

#[tokio::test]
async fn a_prompt_reaches_the_disk_while_its_answer_is_still_being_written() {
    for rewind in [None, Some(0)] {
        let disk = Disk::new(json!({"rules": [{"random": {}}], "rewind": rewind, "step_ms": 2}));
        let worker = disk.start(1 << 24).await;
        let mut endless = worker.begin(request(&conversation('a'), 100_000)).await.unwrap();
        let is_whole = |files: Vec<PathBuf>| match rewind {
            None => files.len() >= 25,
            Some(_) => files.iter().any(|file| file.extension().unwrap() == "state"),
        };
        while !is_whole(disk.files()) {
            endless.advance().await.unwrap();
        }
        drop(worker);
        assert!(
            disk.start(1 << 24).await.generate(request(&conversation('a'), 1)).await.cached_tokens >= 1600
        );
    }
}

#[tokio::test]
async fn a_damaged_foreign_or_half_written_file_is_dropped_and_computed_again() {
    type Damage = fn(Vec<u8>, &[u8]) -> Vec<u8>;
    let damages: [Damage; 4] = [
        |bytes, _| bytes[..bytes.len() / 2].to_vec(),
        |bytes, _| bytes.iter().map(|&byte| if byte == b'7' { b'8' } else { byte }).collect(),
        |_, _| Vec::new(),
        |_, another| another.to_vec(),
    ];
    for rewind in [None, Some(0)] {
        let disk = Disk::new(json!({"rewind": rewind}));
        assert_eq!(disk.cached('a', 1 << 24).await, 0);
        for damage in damages {
            let files = disk.files();
            let contents: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
            for (index, file) in files.iter().enumerate() {
                fs::write(file, damage(contents[index].clone(), &contents[(index + 1) % files.len()]))
                    .unwrap();
            }
            fs::write(disk.folder().join("notes.txt"), "mine").unwrap();
            assert_eq!(disk.cached('a', 1 << 24).await, 0);
            assert!(disk.cached('a', 1 << 24).await >= 1600);
        }
        assert!(disk.folder().join("notes.txt").exists());
    }
}

#[tokio::test]
async fn the_files_are_private_bounded_and_only_for_the_same_weights() {
    let disk = Disk::new(json!({}));
    let limit = 80_000;
    for letter in ['a', 'b', 'c', 'd', 'e'] {
        disk.cached(letter, limit).await;
        assert!(disk.files().iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= limit);
    }
    assert_eq!([disk.cached('e', limit).await, disk.cached('a', limit).await], [1600, 640]);
    for path in disk.files().iter().flat_map(|file| file.ancestors().take(3)) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    fs::write(disk.0.path().join("script.json"), "{}").unwrap();
    assert_eq!(disk.cached('a', limit).await, 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_disk_that_takes_no_more_only_turns_the_disk_cache_off() {
    let disk = Disk::new(json!({}));
    let worker = disk.start(1 << 24).await;
    let limit = std::process::Command::new("prlimit")
        .arg(format!("--pid={}", worker.pid()))
        .arg("--fsize=1000")
        .status();
    assert!(limit.unwrap().success());
    for cached in [0, 1639] {
        assert_eq!(worker.generate(request(&conversation('a'), 9)).await.cached_tokens, cached);
        assert!(worker.until(is_settled).await.disk_problem.contains("File too large"));
    }
    assert_eq!(fs::read_dir(disk.folder()).unwrap().count(), 0);
}
