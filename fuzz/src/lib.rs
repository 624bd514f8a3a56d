//! What must hold for any input of each parser. A function here panics when it does not.

// The parser is private to its crate, whose other dependencies would triple the time to build.
#[path = "../../orchestrator/tools/src/skills/frontmatter.rs"]
mod frontmatter;
mod headers;
mod output;
mod schema;

pub use headers::{gguf, safetensors};
pub use output::output;
pub use schema::schema;

/// A `SKILL.md` is refused, or gives a description and a name that fits on one line.
pub fn skill(input: &[u8]) {
    if let Ok(manifest) = frontmatter::parse(input) {
        assert!(!manifest.description.is_empty());
        assert!(manifest.name.is_none_or(|name| !name.is_empty() && !name.contains('\n')));
    }
}
