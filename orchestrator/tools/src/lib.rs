//! The server's tools: code, skills and MCP.
//!
//! A [`Toolbox`] is made once from the config. For each response it offers the allowed tools, bound to that
//! response's work folder. A [`MemorySkill`] and a substitute sandbox can be plugged into it.
#![forbid(unsafe_code)]

mod arguments;
mod beneath;
mod code;
mod config;
mod folders;
mod mcp;
mod output;
mod skills;
mod toolbox;
mod write;

pub use config::{McpConfig, SkillsConfig, ToolboxConfig, ToolsConfig};
pub use folders::{Files, StoredFile};
pub use skills::{MemorySkill, SkillSource};
pub use toolbox::Toolbox;
