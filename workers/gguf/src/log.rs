//! llama.cpp's log. Its calls fail with a null pointer or a number, and the reason is only here.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};

use drover_runtime::EngineError;
use llama_cpp_sys_2 as sys;
use parking_lot::Mutex;

/// The first errors name the cause. Later ones repeat it on the way up.
const MAX_ERRORS: usize = 3;

/// How the CPU, CUDA and Metal backends, and C++ itself, say that memory ran out.
const OUT_OF_MEMORY: &[&str] = &[
    "out of memory",
    "outofmemory",
    "insufficient memory",
    "failed to allocate",
    "unable to allocate",
    "cannot allocate memory",
    "bad_alloc",
];

static ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());

thread_local!(static IS_ASIDE: Cell<bool> = const { Cell::new(false) });

/// For work beside the engine's thread, whose errors must not be blamed on a step.
pub fn aside<T>(work: impl FnOnce() -> T) -> T {
    IS_ASIDE.set(true);
    let outcome = work();
    IS_ASIDE.set(false);
    outcome
}

#[allow(unsafe_code)]
pub fn capture() {
    unsafe extern "C" fn record(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
        // SAFETY: llama.cpp passes a terminated string that outlives the call.
        let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
        let text = text.trim();
        match level {
            sys::GGML_LOG_LEVEL_ERROR => {
                tracing::error!("{text}");
                let mut errors = ERRORS.lock();
                if errors.len() < MAX_ERRORS && !IS_ASIDE.get() {
                    errors.push(without_function(text).to_owned());
                }
            }
            sys::GGML_LOG_LEVEL_WARN => tracing::warn!("{text}"),
            _ => tracing::debug!("{text}"),
        }
    }
    // SAFETY: `record` has the callback's signature, may be called from any thread, and uses no user data.
    unsafe {
        sys::llama_log_set(Some(record), std::ptr::null_mut());
        sys::mtmd_log_set(Some(record), std::ptr::null_mut());
    }
}

/// Drops the errors so far, so that they are not blamed for a later failure.
pub fn forget() {
    ERRORS.lock().clear();
}

/// An error if any was logged, for calls that say nothing else.
pub fn check(what: &str) -> Result<(), EngineError> {
    let is_clean = ERRORS.lock().is_empty();
    if is_clean { Ok(()) } else { Err(explain(what, EngineError::Failed)) }
}

/// `what` failed, for the reasons logged. Unless memory ran out, the error is made by `otherwise`.
pub fn explain(what: &str, otherwise: fn(String) -> EngineError) -> EngineError {
    let reasons = std::mem::take(&mut *ERRORS.lock()).join("; ");
    let lowercase = reasons.to_lowercase();
    let message = if reasons.is_empty() { what.to_owned() } else { format!("{what}: {reasons}") };
    if OUT_OF_MEMORY.iter().any(|sign| lowercase.contains(sign)) {
        EngineError::OutOfMemory(message)
    } else {
        otherwise(message)
    }
}

/// Most lines start with the name of a C++ function, which tells a user nothing.
fn without_function(line: &str) -> &str {
    line.split_once(": ").filter(|(name, _)| !name.contains(' ')).map_or(line, |(_, rest)| rest)
}
