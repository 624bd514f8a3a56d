//! The `drover` command: it reads the config, wires the crates together, and talks to the service.
#![forbid(unsafe_code)]

mod args;
mod client;
mod commands;
mod config;
mod orchestrator;
mod signals;
mod terminal;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use args::{Args, Command};
use config::Config;
use signals::Interrupted;

fn main() -> ExitCode {
    drover_sandbox::run_launcher_if_asked();
    let args = Args::parse();
    start_log(matches!(args.command, Command::Serve(_)));
    let Err(error) = run(args) else { return ExitCode::SUCCESS };
    if let Some(Interrupted(signal)) = error.downcast_ref() {
        return ExitCode::from(128 + *signal as u8);
    }
    // The reader of a pipe has seen all that it wanted.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    terminal::error(&error);
    ExitCode::FAILURE
}

fn run(args: Args) -> anyhow::Result<()> {
    let config = Config::load(args.config.as_deref())?;
    // The orchestrator mostly waits, and the cores are for the engines.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(commands::dispatch(args.command, config));
    // A thread may still be waiting for the keyboard.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    result
}

/// Other commands print their own notices, so only the service logs unasked.
fn start_log(is_service: bool) {
    let level =
        std::env::var("DROVER_LOG").unwrap_or_else(|_| if is_service { "info" } else { "off" }.into());
    // A bare level is for Drover's own crates: libraries log request bodies and headers.
    let filter = if level.contains('=') { level } else { format!("drover={level}") };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .init();
}
