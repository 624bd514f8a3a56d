//! Compiles `staging.cpp`. With the `portable` feature, puts llama.cpp's libraries beside the worker and has it look for them there.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/staging.cpp");
    // Set by `deploy/check-macos.sh`, which has no compiler for its target.
    if env::var_os("DROVER_CHECK_ONLY").is_none() {
        cc::Build::new().cpp(true).std("c++17").file("src/staging.cpp").compile("staging");
    }
    let Some(kernels) = env::var_os("DEP_LLAMA_BACKENDS_DIR").map(PathBuf::from) else { return Ok(()) };
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return Err(io::Error::other("the `portable` feature is for Linux; build without it"));
    }
    // The old kind of search path also serves the libraries' own needs, and wins over another llama.cpp's folder in
    // LD_LIBRARY_PATH.
    println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags,-rpath,$ORIGIN:$ORIGIN/../lib/drover");

    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let programs =
        out.ancestors().nth(3).ok_or_else(|| io::Error::other("OUT_DIR is not in a target folder"))?;
    for source in [kernels.with_file_name("lib"), kernels.with_file_name("lib64"), kernels] {
        for folder in ["", "deps", "examples"] {
            link_libraries(&source, &programs.join(folder))?;
        }
    }
    Ok(())
}

fn link_libraries(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from).into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().to_string_lossy().contains(".so") {
            let (source, target) = (entry.path().canonicalize()?, to.join(entry.file_name()));
            // Writing over a library would crash a worker that has it mapped.
            let _ = fs::remove_file(&target);
            fs::hard_link(&source, &target).or_else(|_| fs::copy(&source, &target).map(drop))?;
        }
    }
    Ok(())
}
