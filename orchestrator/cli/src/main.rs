//! The `drover` command: it reads the config, wires the crates together, and talks to the service.
#![forbid(unsafe_code)]

mod args;
mod client;
mod commands;
mod config;
mod input;
mod log;
mod orchestrator;
mod signals;
mod state;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use args::Args;
use signals::Interrupted;

fn main() -> ExitCode {
    drover_sandbox::run_launcher_if_asked();
    let args = Args::parse();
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
    // The orchestrator mostly waits, and the cores are for the engines.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let config = args.config();
    let result = runtime.block_on(commands::dispatch(args.command, config.as_deref()));
    // A thread may still be waiting for the keyboard.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    result
}
