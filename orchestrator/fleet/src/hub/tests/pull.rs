use std::fs::{self, File};
use std::io::{self, Write};

use futures::StreamExt;

use super::server::Fault::{self, *};
use super::*;

const MODEL: &str = "owner/repo:Q8_0";
const SIZE: usize = 100_000;

async fn world(faults: &[Fault]) -> World {
    let world = World::new(&[("my model-Q8_0.gguf", gguf(SIZE))]).await;
    world.server.state().faults.extend(faults);
    world
}

async fn present(world: &World) -> u64 {
    world.hub().plan(&name(MODEL)).await.unwrap().present_bytes
}

/// Starts a pull and keeps it going until `bytes` are on disk.
async fn pull_until(world: &World, bytes: u64) -> tokio::task::JoinHandle<usize> {
    let hub = world.hub();
    let task = tokio::spawn(hub.pull(hub.plan(&name(MODEL)).await.unwrap()).count());
    while present(world).await < bytes {
        assert!(!task.is_finished());
    }
    task
}

#[tokio::test]
async fn dropped_connections_resume_where_they_stopped() {
    let mut faults = vec![Status(503), DropAfter(0), Status(429), Status(403)];
    faults.extend([DropAfter(4000); 20]);
    let world = world(&faults).await;
    let reports = world.pull(MODEL).await.unwrap();
    assert_eq!(world.contents(MODEL), gguf(SIZE));

    let expected: Vec<usize> = [0; 4].into_iter().chain((0..=20).map(|drops| drops * 4000)).collect();
    assert_eq!(world.server.state().offsets, expected);
    assert!(reports.is_sorted_by_key(|report| report.completed_bytes));
    let finished = reports.iter().position(|report| report.completed_bytes == report.total_bytes);
    assert_eq!(finished, Some(reports.len() - 1));
}

#[tokio::test]
async fn a_silent_connection_is_replaced() {
    let world = world(&[StallAfter(500)]).await;
    let settings = Settings { stall: Duration::from_millis(500), ..world.settings() };
    let plan = world.hub().plan(&name(MODEL)).await.unwrap();
    Hub::new(settings).unwrap().pull(plan).try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(world.contents(MODEL), gguf(SIZE));
}

#[tokio::test]
async fn a_server_that_ignores_the_range_still_gives_the_right_file() {
    let world = world(&[DropAfter(30_000), IgnoreRange]).await;
    world.pull(MODEL).await.unwrap();
    assert_eq!(world.contents(MODEL), gguf(SIZE));
    assert_eq!(world.server.state().offsets, [0, 30_000]);
}

#[tokio::test]
async fn a_failed_pull_looks_incomplete_and_the_next_one_resumes() {
    let world = world(&[[DropAfter(30_000)].as_slice(), &[Status(500); 7]].concat()).await;
    assert!(matches!(world.pull(MODEL).await, Err(Error::Unavailable { .. })));
    assert_eq!((world.cached(MODEL), present(&world).await), (None, 30_000));
    world.pull(MODEL).await.unwrap();
    assert_eq!(world.contents(MODEL), gguf(SIZE));
    assert_eq!(world.server.state().offsets.last(), Some(&30_000));
}

#[tokio::test]
async fn a_second_pull_waits_for_the_first_and_takes_over_when_it_is_cancelled() {
    let world = world(&[StallAfter(30_000)]).await;
    let first = pull_until(&world, 30_000).await;
    let hub = world.hub();
    let mut second = hub.pull(hub.plan(&name(MODEL)).await.unwrap());
    for _ in 0..3 {
        assert_eq!(second.next().await.unwrap().unwrap().completed_bytes, 30_000);
    }
    assert_eq!((world.cached(MODEL), &world.server.state().offsets), (None, &vec![0]));

    first.abort();
    second.try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(world.contents(MODEL), gguf(SIZE));
    assert_eq!(world.server.state().offsets, [0, 30_000]);
}

#[tokio::test]
async fn pulls_at_once_download_each_byte_once() {
    let world = world(&[]).await;
    futures::future::try_join_all((0..4).map(|_| world.pull(MODEL))).await.unwrap();
    assert_eq!(world.contents(MODEL), gguf(SIZE));
    assert_eq!(world.server.state().offsets, [0]);
}

#[tokio::test]
async fn wrong_bytes_are_never_kept() {
    for fault in [FlipByte, ExtraBytes] {
        let world = world(&[fault]).await;
        assert!(matches!(world.pull(MODEL).await, Err(Error::Corrupt { .. })));
        assert_eq!((world.cached(MODEL), present(&world).await), (None, 0));
    }
}

#[tokio::test]
async fn damage_on_disk_is_repaired() {
    let world = world(&[StallAfter(30_000)]).await;
    pull_until(&world, 30_000).await.abort();
    let place = world.hub().plan(&name(MODEL)).await.unwrap().places.remove(0);
    fs::write(&place.partial, "something else").unwrap();
    world.pull(MODEL).await.unwrap();
    assert_eq!(world.contents(MODEL), gguf(SIZE));

    for length in [1000, gguf(SIZE).len()] {
        fs::write(&place.blob, vec![0; length]).unwrap();
        let later = std::time::SystemTime::now() + Duration::from_secs(5);
        File::open(&place.blob).unwrap().set_modified(later).unwrap();
        world.pull(MODEL).await.unwrap();
        assert_eq!(world.contents(MODEL), gguf(SIZE));
    }
}

#[tokio::test]
async fn a_full_disk_loses_nothing() {
    fn fills_up(file: &mut File, bytes: &[u8]) -> io::Result<()> {
        let room = 12_345 - file.metadata()?.len() as usize;
        file.write_all(&bytes[..bytes.len().min(room)])?;
        if bytes.len() > room { Err(io::Error::from_raw_os_error(nix::libc::ENOSPC)) } else { Ok(()) }
    }
    let world = world(&[]).await;
    let mut hub = world.hub();
    hub.cache.append = fills_up;
    assert!(matches!(pull(&hub, MODEL).await, Err(Error::DiskFull { .. })));
    assert_eq!(world.cached(MODEL), None);
    world.pull(MODEL).await.unwrap();
    assert_eq!(world.contents(MODEL), gguf(SIZE));
    assert_eq!(world.server.state().offsets, [0, 12_345]);
}

#[tokio::test]
async fn a_large_file_comes_in_bounded_ranges() {
    let world = World::new(&[("m-Q8_0.gguf", gguf(5 << 19))]).await;
    world.pull(MODEL).await.unwrap();
    assert!(world.contents(MODEL) == gguf(5 << 19));
    assert_eq!(world.server.state().offsets, [0, 1 << 20, 2 << 20]);
}

#[tokio::test]
async fn a_rate_limit_says_how_long_to_wait() {
    let error = world(&[RateLimit; 8]).await.pull(MODEL).await.unwrap_err();
    assert!(matches!(error, Error::Unavailable { retry_after: Some(Duration::ZERO), .. }), "{error:?}");
}

#[tokio::test]
async fn a_stale_token_fails_only_what_needs_one() {
    let world = world(&[]).await;
    world.server.state().stale_token = Some("old");
    let hub = Hub::new(Settings { token: Some("old".into()), ..world.settings() }).unwrap();
    pull(&hub, MODEL).await.unwrap();
    world.server.state().gate_token = Some("new");
    assert!(matches!(pull(&hub, MODEL).await, Err(Error::BadToken)));
}

#[tokio::test]
async fn a_stale_index_gives_way_to_the_shards_that_are_there() {
    let mut files = transformers();
    files.pop();
    files.push((
        "model.safetensors.index.json",
        r#"{"weight_map": {"a": "model-00001-of-00005.safetensors"}}"#.into(),
    ));
    files.extend([
        ("model-00001-of-00002.safetensors", safetensors("a")),
        ("model-00002-of-00002.safetensors", safetensors("b")),
    ]);
    let world = World::new(&files).await;
    world.pull("owner/repo").await.unwrap();
    let weights = drover_shared::folder::Weights::open(&world.cached("owner/repo").unwrap()).unwrap();
    assert_eq!(Vec::from_iter(weights.tensors.keys()), ["a", "b"]);
}

#[tokio::test]
async fn draft_models_are_no_quantizations() {
    let files =
        [("m-Q8_0.gguf", gguf(10)), ("dspark-m-Q4_K_M.gguf", gguf(20)), ("MTP/m-Q4_0.gguf", gguf(30))];
    let world = World::new(&files).await;
    world.pull("owner/repo").await.unwrap();
    assert_eq!(world.listed(), [MODEL]);
}
