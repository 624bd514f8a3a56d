//! Harnesses for the end-to-end tests of the real binaries: a whole [`service`], or one [`worker`].

pub mod chat;
pub mod service;
pub mod worker;
