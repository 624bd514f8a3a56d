//! The one tool loop, over two small traits: a [`Model`] and a [`Tool`].
//!
//! An [`Agent`] checks a request, asks the model for a turn, runs the calls that it makes, nudges it when it
//! only announces one, and goes round until there is an answer. Front ends see a stream of events.
#![forbid(unsafe_code)]

mod agent;
mod approvals;
mod enabled_tools;
mod execute;
mod folder_notes;
mod model;
mod nudge;
mod output;
mod plan;
mod repeats;
mod reply;
mod run;
mod streamed;
mod text;
mod tool;
mod transcript;

pub use agent::{Agent, AgentConfig, EventStream, Prepared};
pub use approvals::{APPROVAL_TIMEOUT, Receipt, check_approval_rules};
pub use model::{Delta, DeltaStream, Model, ModelCard, ModelSource, Progress, Turn};
pub use nudge::announces_action;
pub use output::{Entries, Entry};
pub use plan::DEFAULT_MAX_TOOL_CALLS;
pub use run::{DEFAULT_TOOL_TIMEOUT, Resumption, Saved};
pub use tool::{FileWatch, LiveOutput, Offer, Scope, SkillCard, Tool, ToolResult, ToolSource};
