//! Compiles the kernels' own source with the emulator, into one library that answers to NVIDIA's three names.

use std::error::Error;
use std::path::PathBuf;

const NAMES: [&str; 3] = ["libcuda.so.1", "libcublas.so", "libnvidia-ml.so.1"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cpp");
    println!("cargo::rerun-if-changed=../cuda/kernels");
    if std::env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let mut build = cc::Build::new();
    build
        .cpp(true)
        .std("c++17")
        .opt_level(2)
        .debug(false)
        .warnings_into_errors(true)
        .include("../cuda/kernels");
    // Fortified `longjmp` refuses to change stacks.
    build.flags(["-fno-strict-aliasing", "-fno-semantic-interposition", "-U_FORTIFY_SOURCE"]);
    // A GPU faults on a misaligned access, where a CPU mostly does not.
    let checks = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"];
    let kernels = build.clone().flags(checks).file("cpp/kernels.cpp").try_compile_intermediates()?;
    let rest =
        ["threads", "warp", "device", "driver", "cublas", "nvml"].map(|name| format!("cpp/{name}.cpp"));
    let rest = build.opt_level(3).files(rest).try_compile_intermediates()?;

    let mut link = build.try_get_compiler()?.to_command();
    link.args(["-shared", "-Wl,-Bsymbolic"]).args(kernels).args(rest).arg("-o").arg(out.join("libcuda.so"));
    if !link.status()?.success() {
        return Err("the emulator could not be linked".into());
    }
    for name in NAMES.map(|name| out.join(name)).iter().filter(|name| !name.is_symlink()) {
        std::os::unix::fs::symlink("libcuda.so", name)?;
    }
    // As an RPATH, which comes before a real driver on LD_LIBRARY_PATH.
    println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags,-rpath,{}", out.display());
    Ok(())
}
