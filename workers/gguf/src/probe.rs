//! Answers `--probe`. llama.cpp lists no architectures, so it is asked to open a file that only names one.

use std::io::{self, Write};

use drover_runtime::{EngineError, Probe};
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use tempfile::NamedTempFile;

use crate::{kernels, load, log};

pub fn probe(architecture: Option<&str>) -> Probe {
    let accelerator = kernels::accelerator();
    let problem = accelerator.and_then(|_| load::start().ok()).and_then(|_| kernels::gpu_problem());
    let unsupported = architecture.filter(|name| is_unknown(name) == Some(true)).map(|name| {
        format!("this build of llama.cpp does not know the architecture `{name}`; update Drover, or pick another model")
    });
    Probe { accelerator, problem, unsupported }
}

/// `None` if llama.cpp could not be asked. A real load will then tell.
fn is_unknown(architecture: &str) -> Option<bool> {
    let backend = load::start().ok()?;
    let file = header_naming(architecture).ok()?;
    let parameters = LlamaModelParams::default().with_devices(&[]).ok()?.with_vocab_only(true);
    log::forget();
    // This always fails. A known architecture gets as far as the missing sizes.
    LlamaModel::load_from_file(backend, file.path(), &parameters).err()?;
    let reason = log::explain("", EngineError::Invalid).to_string();
    Some(
        ["unknown model architecture", "unsupported model architecture", "CLIP"]
            .iter()
            .any(|it| reason.contains(it)),
    )
}

fn header_naming(architecture: &str) -> io::Result<NamedTempFile> {
    let string = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let (version, tensors, keys) = (3u32, 0u64, 1u64);
    let mut header =
        [&b"GGUF"[..], &version.to_le_bytes(), &tensors.to_le_bytes(), &keys.to_le_bytes()].concat();
    header.extend(string("general.architecture"));
    header.extend(llama_cpp_sys_2::GGUF_TYPE_STRING.to_le_bytes());
    header.extend(string(architecture));
    header.resize(header.len().next_multiple_of(32), 0);
    let mut file = NamedTempFile::new()?;
    file.write_all(&header)?;
    Ok(file)
}
