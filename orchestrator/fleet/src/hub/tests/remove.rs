use std::collections::HashSet;
use std::fs;

use super::super::blob::Lock;
use super::{World, gguf, name, shard, transformers};

fn remove(world: &World, text: &str) -> u64 {
    let removal = world.hub().removal(&name(text), &HashSet::new());
    removal.carry_out().unwrap();
    removal.bytes
}

#[tokio::test]
async fn what_another_model_shares_stays_until_the_last_one_goes() {
    let (first, second, projector) = (shard(10, 0, 2), shard(20, 1, 2), gguf(7));
    let sizes = [first.len() + second.len(), gguf(90).len() + projector.len()].map(|size| size as u64);
    let mut files = transformers();
    files.extend([
        ("Q4_K_M/m-Q4_K_M-00001-of-00002.gguf", first),
        ("Q4_K_M/m-Q4_K_M-00002-of-00002.gguf", second),
        ("m-Q8_0.gguf", gguf(90)),
        ("m-Q6_K.gguf", gguf(90)),
        ("mmproj-F16.gguf", projector),
    ]);
    let world = World::new(&files).await;
    for model in ["owner/repo", "owner/repo:Q4_K_M", "owner/repo:Q6_K", "owner/repo:Q8_0"] {
        world.pull(model).await.unwrap();
    }
    assert_eq!(remove(&world, "owner/repo:Q4_K_M"), sizes[0]);
    assert_eq!(remove(&world, "owner/repo:Q6_K"), 0, "its bytes are Q8_0's too");
    assert!(remove(&world, "owner/repo") > 0);
    assert_eq!(world.listed(), ["owner/repo:Q8_0"]);
    assert!(world.cached("owner/repo:Q8_0").unwrap().with_file_name("mmproj-F16.gguf").exists());
    assert!(remove(&world, "owner/repo:Q8_0") >= sizes[1]);
    assert!(!world.cache.path().join("models--owner--repo").exists());
    world.pull("owner/repo:Q8_0").await.unwrap();
}

#[tokio::test]
async fn a_link_out_of_the_cache_and_a_running_download_are_left_alone() {
    let (world, own) = (World::new(&transformers()).await, tempfile::tempdir().unwrap());
    world.pull("owner/repo").await.unwrap();
    let (snapshot, notes) = (world.cached("owner/repo").unwrap(), own.path().join("notes"));
    fs::write(&notes, "mine").unwrap();
    std::os::unix::fs::symlink(own.path(), snapshot.join("folder")).unwrap();
    std::os::unix::fs::symlink(&notes, snapshot.join("file")).unwrap();
    let partial = world.cache.path().join("models--owner--repo/blobs/abc.incomplete");
    fs::write(&partial, "half").unwrap();
    let lock = Lock::try_take(&world.cache.path().join(".locks/models--owner--repo/abc.lock")).unwrap();

    remove(&world, "owner/repo");
    assert!(world.listed().is_empty() && notes.exists() && partial.exists());
    drop(lock);
    remove(&world, "owner/repo");
    assert!(!partial.exists());
}
