//! Embeds the console's files, if Node has built them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

const CONSOLE: &str = "../../console";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (built, out) = (Path::new(CONSOLE).join("dist"), PathBuf::from(env::var("OUT_DIR")?));
    // Cargo would run this at every build if it watched a folder that is missing.
    println!(
        "cargo::rerun-if-changed={}",
        if built.is_dir() { &built } else { Path::new(CONSOLE) }.display()
    );
    let mut list = String::new();
    for file in walkdir::WalkDir::new(&built).sort_by_file_name().into_iter().flatten() {
        if file.file_type().is_file() {
            let route = format!("/{}", file.path().strip_prefix(&built)?.display());
            let copy = out.join(route.replace('/', "_"));
            fs::copy(file.path(), &copy)?;
            writeln!(list, "({route:?}, include_bytes!({copy:?})),")?;
        }
    }
    Ok(fs::write(out.join("console.rs"), format!("&[{list}]"))?)
}
