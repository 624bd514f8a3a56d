//! llama.cpp's kernels. A portable build has libraries of them, for generations of CPU and for CUDA, and picks at run time.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use drover_runtime::EngineError;
use llama_cpp_sys_2 as sys;

use crate::log;

/// Where the libraries are, from the worker's folder: as built, and as installed. `build.rs` names them too.
const FOLDERS: [&str; 2] = [".", "../lib/drover"];

/// Loads the best kernels that this processor can run, unless the build has its own linked in.
///
/// Left to itself, llama.cpp would also look for them in the current folder, and run whatever it found there.
#[allow(unsafe_code)]
pub fn load() -> Result<(), EngineError> {
    // SAFETY: this only reads ggml's registry.
    let is_loaded = || unsafe { !sys::ggml_backend_dev_by_type(sys::GGML_BACKEND_DEVICE_TYPE_CPU).is_null() };
    let program = std::env::current_exe().unwrap_or_default();
    for folder in FOLDERS.map(|folder| program.with_file_name(folder)) {
        if !is_loaded()
            && folder.is_absolute()
            && let Ok(folder) = CString::new(folder.as_os_str().as_bytes())
        {
            // SAFETY: the string is terminated and outlives the call.
            unsafe { sys::ggml_backend_load_all_from_path(folder.as_ptr()) }
        }
    }
    is_loaded().then_some(()).ok_or_else(|| {
        EngineError::Invalid(format!(
            "{} finds no CPU kernels for this processor; put the libggml-cpu-*.so files of its build beside it or in \
             {}, or build it on this machine, or with PORTABLE=1",
            program.display(),
            FOLDERS[1],
        ))
    })
}

pub fn accelerator() -> Option<&'static str> {
    if cfg!(feature = "cuda") || cuda_library().is_some() {
        Some("cuda")
    } else {
        cfg!(all(target_os = "macos", target_arch = "aarch64")).then_some("metal")
    }
}

/// Why llama.cpp has no GPU, after [`load`]. That passes over a library which it cannot open, and says nothing.
#[allow(unsafe_code)]
pub fn gpu_problem() -> Option<String> {
    let kinds = [sys::GGML_BACKEND_DEVICE_TYPE_GPU, sys::GGML_BACKEND_DEVICE_TYPE_IGPU];
    // SAFETY: this only reads ggml's registry.
    if kinds.iter().any(|&kind| unsafe { !sys::ggml_backend_dev_by_type(kind).is_null() }) {
        return None;
    }
    if let Some(Ok(library)) = cuda_library().map(|path| CString::new(path.as_os_str().as_bytes())) {
        // SAFETY: the string is terminated and outlives the call.
        unsafe { sys::ggml_backend_load(library.as_ptr()) };
    }
    let reason = log::explain("llama.cpp cannot use the GPU", EngineError::Failed);
    Some(format!("{reason}; update the driver, and check that the package is whole"))
}

fn cuda_library() -> Option<PathBuf> {
    let program = std::env::current_exe().ok().filter(|_| cfg!(feature = "portable"))?;
    FOLDERS
        .iter()
        .map(|folder| program.with_file_name(folder).join("libggml-cuda.so"))
        .find(|path| path.is_file())
}

/// The instruction sets and options of the kernels in use, such as "AVX2 FMA OPENMP".
#[allow(unsafe_code)]
pub fn describe() -> String {
    // SAFETY: the result is a terminated string that lasts until the next call, and only this thread makes one.
    let info = unsafe { CStr::from_ptr(sys::llama_print_system_info()) }.to_string_lossy();
    info.split(['|', ':']).filter_map(|it| it.trim().strip_suffix(" = 1")).collect::<Vec<_>>().join(" ")
}
