//! Generates the gRPC code with protox, so that building needs no `protoc`.

use std::error::Error;
use std::path::PathBuf;

use prost::Message;

const PUBLIC: &[&str] =
    &["drover/v1/inference.proto", "drover/v1/models.proto", "drover/v1/runs.proto", "drover/v1/files.proto"];
const PRIVATE: &[&str] = &["drover/worker/v1/worker.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=drover");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let public = protox::compile(PUBLIC, ["."])?;
    std::fs::write(out.join("drover.v1.bin"), public.encode_to_vec())?;
    tonic_prost_build::configure().compile_fds(public)?;
    tonic_prost_build::configure().compile_fds(protox::compile(PRIVATE, ["."])?)?;
    Ok(())
}
