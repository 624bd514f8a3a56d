use std::fs;

use drover_shared::{Format, Problem, gguf, inspect};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::tempdir;

use crate::refused;
use crate::write::{Gguf, file};

#[test]
fn a_file_is_known_by_its_contents_and_a_folder_by_its_one_model() {
    let dir = tempdir().unwrap();
    let model = Gguf::model("qwen3").tensor("blk.1.attn_q.weight", 320);
    let files = inspect(&model.save(dir.path(), "sha256-no-extension")).unwrap();
    assert_eq!(
        (files.format, files.architecture.as_str(), files.trained_context),
        (Format::Gguf, "qwen3", 2048)
    );
    assert_eq!((files.weights.input, files.weights.layers[1].bytes), (6400, 320));
    assert_eq!(files.size_bytes, model.bytes().len() as u64);

    let path = model.save(dir.path(), "m-Q4_K_M.gguf");
    Gguf::model("clip").save(dir.path(), "mmproj-F16.gguf");
    file(dir.path(), "._m-Q4_K_M.gguf", "resource fork");
    assert_eq!(inspect(dir.path()).unwrap().path, path);
    model.save(dir.path(), "m-Q8_0.gguf");
    refused(dir.path(), "several models: m-Q4_K_M.gguf, m-Q8_0.gguf", "one of them");
}

#[test]
fn shards_are_one_model_whichever_is_named() {
    let dir = tempdir().unwrap();
    let first = Gguf::model("llama").shard(0, 2).number("split.tensors.count", 2);
    let first = first.save(dir.path(), "m-00001-of-00002.gguf");
    let rest = Gguf::default().shard(1, 2).tensor("blk.3.ffn_up.weight", 640);
    let second = rest.save(dir.path(), "m-00002-of-00002.gguf");
    let size = fs::metadata(&first).unwrap().len() + fs::metadata(&second).unwrap().len();
    for path in [&first, &second, dir.path()] {
        let files = inspect(path).unwrap();
        assert_eq!((&files.path, files.size_bytes, files.weights.layers[3].bytes), (&first, size, 640));
    }

    rest.tensor("blk.2.ffn_up.weight", 32).save(dir.path(), "m-00002-of-00002.gguf");
    refused(&first, "different models", "again");
    let renamed = dir.path().join("renamed.gguf");
    fs::rename(&second, &renamed).unwrap();
    refused(&first, "m-00002-of-00002.gguf is missing", "every shard");
    refused(&renamed, "must end in -00002-of-00002.gguf", "again");
}

#[test]
fn a_key_that_comes_twice_is_damage() {
    let dir = tempdir().unwrap();
    let path = Gguf::model("llama").text("general.architecture", "qwen3").save(dir.path(), "m.gguf");
    refused(&path, r#""general.architecture" twice"#, "again");
}

#[test]
fn a_file_cut_at_any_byte_is_reported_as_cut_off() {
    let dir = tempdir().unwrap();
    let whole = Gguf::model("llama").list("rope.dimension_sections", &[1, 2]).bytes();
    for length in (0..500).chain([whole.len() - 1]) {
        let error = inspect(&file(dir.path(), "m.gguf", &whole[..length])).unwrap_err();
        assert!(matches!(error.problem, Problem::CutOff { .. }), "at {length}: {error}");
    }
}

#[test]
fn absurd_sizes_are_refused_without_allocating_them() {
    let dir = tempdir().unwrap();
    let huge = (1u64 << 60).to_le_bytes();
    let model = || Gguf::model("llama");
    for (bytes, what) in [
        ([b"GGUF\x03\0\0\0", &huge[..], &[0; 8]].concat(), "tensors"),
        ([b"GGUF\x03\0\0\0", &[0; 8][..], &huge].concat(), "metadata keys"),
        (model().raw("a", 8, &huge).bytes(), "bytes in a string"),
        (model().raw("a", 9, &[&[8, 0, 0, 0][..], &huge].concat()).bytes(), "items in an array"),
        (model().claim("a", 0, u64::MAX).bytes(), "bytes in a tensor"),
        (
            Gguf::default()
                .text("general.architecture", "a")
                .number("a.block_count", u32::MAX)
                .tensor("a", 32)
                .bytes(),
            "layers",
        ),
    ] {
        refused(&file(dir.path(), "m.gguf", bytes), &format!("{what}, and the limit is"), "again");
    }
}

#[test]
fn what_is_mistaken_for_a_model_is_named() {
    let dir = tempdir().unwrap();
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:5a\nsize 9\n";
    for (name, bytes, cause, remedy) in [
        ("m.gguf", pointer.to_vec(), "Git LFS pointer", "git lfs pull"),
        ("m.gguf", b"<!doctype html>".to_vec(), "web page", "again"),
        ("m.gguf", b"GGUF\x01\0\0\0".to_vec(), "GGUF version 1", "current GGUF"),
        ("m.gguf", b"GGUF\0\0\0\x03".to_vec(), "big-endian", "current GGUF"),
        ("m.gguf", Gguf::model("llama").text("general.type", "adapter").bytes(), "LoRA adapter", "`adapter`"),
        ("m.gguf", Gguf::model("clip").bytes(), "vision projector", "language model"),
        ("m.gguf", Gguf::model("llama").claim("a", 139, 0).bytes(), "ggml type 139", "Q4_K_M"),
        ("m.bin", b"tjgg\x03\0\0\0".to_vec(), "old GGML", "current GGUF"),
        ("m.pt", b"PK\x03\x04".to_vec(), "PyTorch", "safetensors"),
        ("notes.txt", b"hello".to_vec(), "neither GGUF nor safetensors", "GGUF file"),
    ] {
        refused(&file(dir.path(), name, bytes), cause, remedy);
    }
    assert!(inspect(&dir.path().join("absent.gguf")).unwrap_err().is_missing());
    let socket = dir.path().join("socket.gguf");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    refused(&socket, "not a regular file", "GGUF file");
}

#[test]
fn the_first_bytes_give_the_architecture() {
    let bytes = Gguf::model("gemma3").bytes();
    assert_eq!(gguf::architecture(&bytes[..80]).as_deref(), Some("gemma3"));
    assert_eq!(gguf::architecture(&bytes[..40]), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn a_corrupted_header_is_refused_or_fits_its_file(
        edits in prop::collection::vec((0..520usize, any::<u8>()), 1..4),
    ) {
        let model = Gguf::model("llama").list("attention.head_count_kv", &[1, 2, 3, 4]).set("ssm.state_size", 4);
        let mut bytes = model.tensor("blk.0.ssm_a", 64).bytes();
        for (index, byte) in edits {
            bytes[index] = byte;
        }
        let dir = tempdir().unwrap();
        match inspect(&file(dir.path(), "m.gguf", &bytes)) {
            Ok(files) => prop_assert!(files.weights.input <= 2 * files.size_bytes),
            Err(error) => prop_assert!(!error.is_missing()),
        }
    }
}
