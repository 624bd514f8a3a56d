//! Model files, through the same reader as `drover ls` and every load.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use drover_shared::folder::Weights;
use drover_shared::{gguf, inspect};

/// Zeros after the input, so that a header's tensors can be present without being part of it.
const TENSOR_BYTES: u64 = 4 << 20;

/// The input is the start of a file.
pub fn gguf(input: &[u8]) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join("model.gguf");
    let length = write_sparse(&path, input);
    if let Ok(files) = inspect(&path) {
        assert_eq!(files.size_bytes, length);
        assert_eq!(gguf::architecture(input).unwrap_or(files.architecture.clone()), files.architecture);
    }
    gguf::chat_templates(&path);
}

/// The input is `config.json`, a zero byte, and the weights' header. Without that byte it is the start of the weights.
pub fn safetensors(input: &[u8]) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join("model.safetensors");
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (config, header) = (parts.next().unwrap_or_default(), parts.next());
    let framed = header.map(|header| [&(header.len() as u64).to_le_bytes(), header].concat());
    let length = write_sparse(&path, framed.as_deref().unwrap_or(input));
    for tensor in Weights::open_file(&path).unwrap_or_default().tensors.values() {
        assert!(tensor.offset + tensor.bytes <= length);
    }
    for (name, text) in [("config.json", config), ("tokenizer.json", b"{}")] {
        fs::write(folder.path().join(name), text).expect("a writable folder");
    }
    let _ = inspect(folder.path());
}

fn write_sparse(path: &Path, start: &[u8]) -> u64 {
    let length = start.len() as u64 + TENSOR_BYTES;
    let write = |mut file: File| file.write_all(start).and_then(|()| file.set_len(length));
    File::create(path).and_then(write).expect("a writable folder");
    length
}
