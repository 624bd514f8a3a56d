//! A worker's process: its arguments, its three standard streams and its threads.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use nix::sys::signal::{SigSet, Signal};
use tokio::sync::oneshot;
use tracing_subscriber::EnvFilter;

use crate::engine::{Engine, EngineError};
use crate::service::{self, Load, Ready};
use crate::status::Gauges;

/// The most sequences that a worker decodes together.
const MAX_PARALLEL: u32 = 256;

/// A worker's whole `main`. The calling thread becomes the engine's.
pub fn main<E: Engine>() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let (flag, argument) = (arguments.next().unwrap_or_default(), arguments.next());
    if let Some(answer) = crate::questions::answer::<E>(&flag, argument.as_deref()) {
        println!("{answer}");
        return ExitCode::SUCCESS;
    }
    let Ok(socket) = take_socket() else {
        eprintln!(
            "This is the {} worker of Drover {}. The `drover` command starts one for each model that it loads.\n\
             hint: try `drover run` or `drover serve`. By hand, only `--probe [ARCHITECTURE]` and `--self-check` work.",
            E::BACKEND,
            env!("CARGO_PKG_VERSION"),
        );
        return ExitCode::from(2);
    };
    let level = std::env::var("DROVER_LOG").unwrap_or_else(|_| "info".into());
    let filter = EnvFilter::new(drover_shared::log_filter(&level));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .without_time()
        .init();

    // A file past the account's size limit is then an error, as on a full disk, and not the end of the worker.
    let _ = SigSet::from(Signal::SIGXFSZ).thread_block();

    // This has a thread to itself so that it works in the middle of a load, and when the engine is stuck.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        exit(0)
    });
    let gauges = Arc::new(Gauges::default());
    let (loader, load) = oneshot::channel();
    let shared = gauges.clone();
    thread::spawn(move || vital("gRPC service", || service::serve(socket, loader, shared)));
    vital("engine", || run::<E>(load, &gauges));
    // A failed load has been reported. The orchestrator closes standard input once it has read the reason.
    loop {
        thread::park();
    }
}

/// Waits for the one load, then serves generations for good.
fn run<E: Engine>(load: oneshot::Receiver<Load>, gauges: &Gauges) -> Result<(), EngineError> {
    let Ok(Load { mut request, reply }) = load.blocking_recv() else { return Ok(()) };
    request.parallel = request.parallel.clamp(1, MAX_PARALLEL);
    if request.threads == 0 {
        // The logical count follows affinity masks and cgroup quotas, and the physical count does not.
        request.threads = num_cpus::get_physical().min(num_cpus::get()) as u32;
    }
    if request.embeds {
        return crate::embedding::serve::<E>(Load { request, reply }, gauges);
    }
    match crate::load::load::<E>(&request, gauges.prompt_cache.clone()) {
        Ok((model, scheduler, arrivals)) => {
            let _ = reply.send(Ok(Ready::Text(Arc::new(model))));
            scheduler.run(&arrivals, gauges)
        }
        Err(error) => {
            tracing::error!("cannot load {}: {error}", request.path);
            let _ = reply.send(Err(error));
            Ok(())
        }
    }
}

/// Runs something that the worker is useless without. If it fails, so does the process, which the orchestrator sees.
fn vital<T: std::fmt::Display>(name: &str, work: impl FnOnce() -> Result<(), T>) {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return,
        Ok(Err(error)) => tracing::error!("the {name} failed: {error}"),
        Err(panic) => {
            let owned = panic.downcast_ref::<String>().map(String::as_str);
            let reason = owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no reason given");
            tracing::error!("the {name} panicked: {reason}");
        }
    }
    exit(1)
}

/// Moves the socket off standard output, so that a library that prints there cannot corrupt the protocol.
fn take_socket() -> io::Result<UnixStream> {
    let socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    socket.set_nonblocking(true)?;
    nix::unistd::dup2_stdout(io::stderr())?;
    Ok(socket)
}

/// Exits without running the destructors of native libraries, which can hang or crash while a step is under way.
#[allow(unsafe_code)]
fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}
