//! Every field of a load is honoured or refused, and a failure gives llama.cpp's own reason.

use std::path::PathBuf;
use std::process::Command;

use drover_proto::worker::{LoadRequest, Prompt};
use drover_tests::worker::{Worker, binary, load_request, prompt};
use serde_json::Value;
use tempfile::TempDir;
use tonic::Code;

use super::tiny::{self, Gguf, WIDTH};
use super::{WORKER, distance, noise, start};
use crate::prompts::with_literals;

fn save(folder: &TempDir, name: &str, file: &Gguf) -> PathBuf {
    let path = folder.path().join(name);
    file.write(&path);
    path
}

fn probe(arguments: &[&str]) -> Value {
    let output =
        Command::new(binary(WORKER)).arg("--probe").args(arguments).output().expect("the worker runs");
    serde_json::from_slice(&output.stdout).expect("one line of JSON")
}

#[test]
fn a_probe_asks_llama_cpp_about_the_architecture() {
    for arguments in [&[][..], &["llama"], &["qwen3moe"], &["mamba"]] {
        assert_eq!(probe(arguments).get("unsupported"), Some(&Value::Null));
    }
    for name in ["alpaca9", "clip", ""] {
        assert!(probe(&[name])["unsupported"].as_str().unwrap().contains(&format!("`{name}`")));
    }
}

#[tokio::test]
async fn the_handshake_has_what_the_file_says() {
    let (folder, mut model) = (TempDir::new().unwrap(), tiny::model("llama"));
    let long = "x".repeat(20_000);
    model.text("tokenizer.chat_template", &long);
    model.text("tokenizer.chat_template.tool_use", "tools");
    model.float("general.sampling.temp", 0.5);
    model.number("general.sampling.top_k", 20);
    let load =
        LoadRequest { context: 4000, cache_tokens: 5000, ..load_request(&save(&folder, "a.gguf", &model)) };
    let (_, handshake) = Worker::start(WORKER, load).await;
    assert_eq!((handshake.context, handshake.cache_tokens, handshake.parallel), (4000, 5000, 4));
    assert!(handshake.nudge_by_default && handshake.warnings[0].contains("beyond the 2048"));
    assert_eq!(
        handshake.chat_templates,
        [("default".into(), long), ("tool_use".into(), "tools".into())].into()
    );
    assert_eq!(
        (&*handshake.special_tokens["bos_token"], &*handshake.special_tokens["eos_token"]),
        ("<s>", "</s>")
    );
    assert_eq!(handshake.reserved.iter().map(|it| &it.text).collect::<Vec<_>>(), tiny::SPECIAL[..4]);
    let sampling = handshake.sampling.unwrap();
    assert_eq!((sampling.temperature, sampling.top_k, sampling.top_p), (Some(0.5), Some(20), None));
}

#[tokio::test]
async fn sentencepiece_reads_literals_as_text_and_adds_no_spaces() {
    let folder = TempDir::new().unwrap();
    let worker = start(&save(&folder, "a.gguf", &tiny::model("llama"))).await;
    // `(` and `<` both fall back to their bytes, so the same text with the one for the other shows the right ids.
    let (bracket, angle) = (6 + u32::from(b'('), 6 + u32::from(b'<'));
    for marked in ["«<think>»", "a«<think>» a«</s>»b", "<s>«<s>»<think>a«<unk>»\n\n«<think>»"] {
        let lookalike = marked.replace("«<", "(").replace('»', "");
        let expected = worker.tokenize(prompt(&lookalike)).await.into_iter();
        let expected: Vec<_> = expected.map(|id| if id == bracket { angle } else { id }).collect();
        assert_eq!(worker.tokenize(with_literals(marked)).await, expected, "{marked}");
    }
    assert_eq!(worker.tokenize(Prompt { add_start: true, ..prompt("<think>") }).await, [1, 3]);
}

#[tokio::test]
async fn a_long_text_gets_the_ids_of_its_turns() {
    let folder = TempDir::new().unwrap();
    let worker = start(&save(&folder, "a.gguf", &tiny::model("llama"))).await;
    let turn = "<s>a <b> think <think>\n\nink </s> ";
    let (one, many) =
        (worker.tokenize(prompt(turn)).await, worker.tokenize(prompt(&turn.repeat(20_000))).await);
    assert!(many == one.repeat(20_000));
}

#[tokio::test]
async fn shards_adapters_and_cache_types_take_effect() {
    let (folder, mut model) = (TempDir::new().unwrap(), tiny::model("llama"));
    model.text("tokenizer.chat_template.tool_use", "the model's");
    let whole = load_request(&save(&folder, "whole.gguf", &model));
    let run = async |load| {
        let (worker, handshake) = Worker::start(WORKER, load).await;
        (worker.generate(noise("a think", 1)).await.logprobs.remove(0), handshake.chat_templates)
    };
    let (plain, _) = run(whole.clone()).await;

    let [first, second] = model.split();
    save(&folder, "m-00002-of-00002.gguf", &second);
    assert_eq!(run(load_request(&save(&folder, "m-00001-of-00002.gguf", &first))).await.0, plain);

    let (quantized, _) = run(LoadRequest { cache_type: "q4_0".into(), ..whole.clone() }).await;
    assert!((1e-3..0.5).contains(&distance(&quantized, &plain)));
    assert_eq!(run(LoadRequest { cpu_moe: true, gpu_layers: Some(0), ..whole.clone() }).await.0, plain);

    let mut lora = Gguf::default();
    for (key, value) in
        [("general.type", "adapter"), ("general.architecture", "llama"), ("adapter.type", "lora")]
    {
        lora.text(key, value);
    }
    lora.text("tokenizer.chat_template", "the adapter's");
    lora.tensor("blk.0.attn_v.weight.lora_a", &[WIDTH, 8]);
    lora.tensor("blk.0.attn_v.weight.lora_b", &[8, WIDTH]);
    let adapter = Some(save(&folder, "lora.gguf", &lora).display().to_string());
    let (adapted, templates) = run(LoadRequest { adapter, ..whole }).await;
    assert!(distance(&adapted, &plain) > 0.05);
    assert_eq!(templates, [("default".into(), "the adapter's".into())].into());
}

#[tokio::test]
async fn a_failed_load_names_its_cause() {
    let folder = TempDir::new().unwrap();
    let path = save(&folder, "good.gguf", &tiny::model("llama"));
    let (good, bytes) = (load_request(&path), std::fs::read(&path).unwrap());
    let holding = |name: &str, bytes: &[u8]| {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        load_request(&folder.path().join(name))
    };
    let [lone_shard, _] = tiny::model("llama").split();
    for (load, cause) in [
        (load_request(&folder.path().join("absent.gguf")), "No such file"),
        (holding("text.gguf", b"<html>Not found</html>"), "magic"),
        (holding("cut.gguf", &bytes[..bytes.len() - 999]), "incomplete"),
        (
            load_request(&save(&folder, "new.gguf", &tiny::model("alpaca9"))),
            "unknown model architecture: 'alpaca9'",
        ),
        (load_request(&save(&folder, "m-00001-of-00002.gguf", &lone_shard)), "m-00002-of-00002.gguf"),
        (LoadRequest { adapter: Some(good.path.clone()), ..good.clone() }, "must be a GGUF LoRA"),
        (LoadRequest { cache_type: "q9".into(), ..good.clone() }, "q8_0"),
        (LoadRequest { gpus: 64, ..good.clone() }, "GPU"),
        (LoadRequest { gpu_layers: Some(1), ..good.clone() }, "gpu_layers"),
        (LoadRequest { tensor_split: vec![1.0, 1.0], ..good.clone() }, "tensor_split"),
    ] {
        let status = Worker::spawn(WORKER).await.load(load).await.unwrap_err();
        assert!(status.code() != Code::ResourceExhausted && status.message().contains(cause), "{status}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_cache_that_cannot_be_allocated_is_out_of_memory() {
    let folder = TempDir::new().unwrap();
    let load = load_request(&save(&folder, "a.gguf", &tiny::model("llama")));
    let worker = Worker::spawn(WORKER).await;
    let limit =
        Command::new("prlimit").arg(format!("--pid={}", worker.pid())).arg("--data=1000000000").status();
    assert!(limit.unwrap().success());
    let status = worker.load(LoadRequest { cache_tokens: 4_000_000, ..load }).await.unwrap_err();
    assert!(
        status.code() == Code::ResourceExhausted && status.message().contains("4000000 tokens"),
        "{status}"
    );
}
