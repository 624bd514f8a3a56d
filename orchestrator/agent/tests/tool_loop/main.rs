//! The loop, driven through [`drover_agent::Agent`] with a scripted model and small real tools.

mod approvals;
mod calls;
mod client_tools;
mod limits;
mod nudge;
mod requests;
mod rig;
mod streaming;
