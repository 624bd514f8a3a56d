//! Makes the worker fail on cue.

use std::fs::OpenOptions;
use std::io::{Seek, Write};
use std::thread;
use std::time::Duration;

use drover_runtime::EngineError;
use memchr::memmem::find;
use nix::sys::signal::{Signal, raise};

use crate::script::{Action, Fault};

/// Lets the last token reach the socket first, as it would during a real engine's step.
const LAST_WORDS: Duration = Duration::from_millis(20);

/// Carries out the first fault that is due. Returns whether it was to spoil the logits.
///
/// `output` is the reply so far, unless the step is in the middle of a prompt.
pub fn strike(
    faults: &[Fault],
    script_path: &str,
    text: &[u8],
    output: Option<&[u8]>,
) -> Result<bool, EngineError> {
    let has = |text: &[u8], part: &String| find(text, part.as_bytes()).is_some();
    let is_due = |(index, fault): &(usize, &Fault)| {
        fault.contains.iter().all(|part| has(text, part))
            && fault.after.iter().all(|part| output.is_some_and(|output| has(output, part)))
            && fault.after_bytes.iter().all(|&bytes| output.is_some_and(|output| output.len() >= bytes))
            && is_among_first(fault.times.unwrap_or(u64::MAX), &format!("{script_path}.fault-{index}"))
    };
    let Some((_, fault)) = faults.iter().enumerate().find(is_due) else { return Ok(false) };
    thread::sleep(LAST_WORDS);
    match fault.action {
        Action::Nan => Ok(true),
        Action::Error => Err(EngineError::Failed("a scripted engine error".into())),
        Action::OutOfMemory => Err(EngineError::OutOfMemory("a scripted shortage".into())),
        Action::Panic => panic!("a scripted panic"),
        Action::Crash => {
            tracing::error!("a scripted crash");
            raise(Signal::SIGKILL).map(|()| false).map_err(|error| EngineError::Failed(error.to_string()))
        }
        Action::Hang => loop {
            thread::park();
        },
    }
}

/// Counts an occurrence in a file, since the count must outlive the process.
pub fn is_among_first(times: u64, counter: &str) -> bool {
    let count = || {
        let mut file = OpenOptions::new().create(true).append(true).open(counter)?;
        if file.metadata()?.len() >= times {
            return Ok(false);
        }
        file.write_all(b".")?;
        file.stream_position().map(|count| count <= times)
    };
    count().unwrap_or_else(|error| panic!("cannot count in {counter}: {error}"))
}
