use std::fs;

use drover_shared::inspect;
use serde_json::json;

use super::server::Fault;
use super::*;

#[tokio::test]
async fn a_sharded_gguf_is_one_model_once_all_of_it_is_there() {
    let names = [1, 2, 3].map(|number| format!("Q6_K/m-Q6_K-0000{number}-of-00003.gguf"));
    let files: Vec<_> =
        (0..).zip(&names).map(|(index, path)| (path.as_str(), shard(500, index, 3))).collect();
    let world = World::new(&files).await;
    world.server.state().faults.extend([Fault::IgnoreRange, Fault::IgnoreRange, Fault::FlipByte]);
    world.pull("owner/repo").await.unwrap_err();
    assert!(world.listed().is_empty());

    world.pull("owner/repo").await.unwrap();
    assert_eq!(world.server.state().offsets.len(), 4);
    assert_eq!(world.listed(), ["owner/repo:Q6_K"]);
    let path = world.cached("owner/repo").unwrap();
    assert!(path.ends_with(&names[0]));
    assert_eq!(inspect(&path).unwrap().size_bytes, 3 * shard(500, 0, 3).len() as u64);

    fs::remove_file(path.with_file_name("m-Q6_K-00003-of-00003.gguf")).unwrap();
    assert_eq!(world.cached("owner/repo"), None);
}

#[tokio::test]
async fn a_folder_gets_the_files_that_its_worker_reads_and_no_others() {
    let index = json!({"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}).to_string();
    let wanted = [
        ("a.safetensors", safetensors("a")),
        ("b.safetensors", safetensors("b")),
        ("model.safetensors.index.json", index.into()),
        ("config.json", CONFIG.into()),
        ("tokenizer.json", "{}".into()),
        ("generation_config.json", "{}".into()),
        ("chat_template.jinja", vec![]),
        ("additional_chat_templates/tool_use.jinja", "x".into()),
    ];
    let others = [("consolidated.safetensors", safetensors("c")), ("onnx/model.onnx", vec![1])];
    let world = World::new(&[wanted.as_slice(), &others].concat()).await;
    world.pull("owner/repo").await.unwrap();
    let folder = world.cached("owner/repo").unwrap();
    for (path, bytes) in wanted {
        assert_eq!(fs::read(folder.join(path)).unwrap(), bytes);
    }
    assert!(others.iter().all(|(path, _)| !folder.join(path).exists()));
}

#[tokio::test]
async fn a_new_commit_reuses_blobs_and_hides_no_older_model() {
    let world = World::new(&[("m-Q8_0.gguf", gguf(80)), ("m-Q4_0.gguf", gguf(40))]).await;
    world.pull("owner/repo:Q8_0").await.unwrap();
    assert_eq!(world.hub().cached(&name("owner/repo")).unwrap().0, name("owner/repo:Q8_0"));

    world.server.state().commit = "d".repeat(40);
    world.pull("OWNER/Repo").await.unwrap();
    assert_eq!(world.listed(), ["owner/repo:Q4_0", "owner/repo:Q8_0"]);
    world.pull("owner/repo:Q8_0").await.unwrap();
    assert_eq!(world.server.state().offsets.len(), 2);

    world.server.state().commit = "a".repeat(40);
    world.server.state().files.insert("m-Q4_0.gguf".into(), gguf(41));
    world.pull("owner/repo").await.unwrap();
    assert_eq!(world.contents("Owner/REPO"), gguf(41));
}
