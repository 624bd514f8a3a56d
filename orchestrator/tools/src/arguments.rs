//! Reads a call's arguments. An error is the text that the model is told.

use drover_agent::ToolResult;
use drover_chat::Arguments;
use serde_json::Value;

pub fn text<'a>(arguments: &'a Arguments, name: &str) -> Result<&'a str, String> {
    optional_text(arguments, name)?.ok_or_else(|| format!("`{name}` is required"))
}

pub fn optional_text<'a>(arguments: &'a Arguments, name: &str) -> Result<Option<&'a str>, String> {
    match arguments.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(format!("`{name}` must be a string")),
    }
}

pub fn path(arguments: &Arguments) -> Result<&str, String> {
    Some(text(arguments, "path")?)
        .filter(|path| path.len() <= 4096)
        .ok_or("`path` is longer than 4096 bytes".into())
}

/// The `offset` from which a long result goes on.
pub fn offset(arguments: &Arguments) -> Result<usize, String> {
    match arguments.get("offset") {
        None | Some(Value::Null) => Ok(0),
        Some(value) => {
            serde_json::from_value(value.clone()).map_err(|_| "`offset` must be a whole number".into())
        }
    }
}

pub fn result(outcome: Result<String, String>) -> ToolResult {
    outcome.map_or_else(ToolResult::error, ToolResult::ok)
}

/// Runs file work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}
