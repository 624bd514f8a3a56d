//! Runs one command confined.
//!
//! A [`Sandbox`] runs a [`Command`] in a work folder of its own. [`LocalSandbox`] does so on this machine:
//! it executes this program again as a *launcher* (see [`run_launcher_if_asked`]), which confines the
//! command and kills all that it started once a socket from this process closes. [`Tethered`] gives a
//! trusted program that same lifetime, unconfined. [`check`] says what this machine can enforce.
#![allow(unsafe_code)]

mod check;
mod command;
mod launcher;
#[cfg(target_os = "linux")]
mod linux;
mod local;
// Built for tests everywhere, so that it cannot rot unseen.
#[cfg(any(target_os = "macos", test))]
#[cfg_attr(not(target_os = "macos"), allow(dead_code))]
mod macos;
mod plan;
mod programs;
mod tether;

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;

pub use check::{Layer, Report, check};
pub use command::{Command, Error, Exit, Sandbox};
pub use launcher::run_launcher_if_asked;
pub use local::{LocalSandbox, Policy};
pub use programs::{Python, find_program};
pub use tether::{Program, Streams, Tethered};
