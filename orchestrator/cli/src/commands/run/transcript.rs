//! `/save`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use drover_chat::Image;
use drover_proto::v1::{Message, Part, part};
use serde_json::{Value, json};

use crate::config::Paths;

/// Never replaces a file. Without a name, it makes one up.
pub fn save(typed: &str, model: &str, messages: &[Message]) -> Result<PathBuf> {
    let made_up = jiff::Zoned::now().strftime("chat-%Y-%m-%d-%H%M%S.md").to_string();
    let typed = typed.trim_matches(['"', '\'']);
    let path = Paths::here()?.resolve(Path::new(if typed.is_empty() { made_up.as_str() } else { typed }))?;
    let text = match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        true => format!(
            "{:#}\n",
            json!({"model": model, "messages": Value::from_iter(messages.iter().map(as_json))})
        ),
        false => messages.iter().map(as_markdown).collect::<Vec<_>>().join("\n"),
    };
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| {
        anyhow!(
            "cannot write {}: {error}\nhint: give /save a new name in a folder that exists",
            path.display()
        )
    })?;
    Ok(path)
}

/// As chat completions take it.
fn as_json(message: &Message) -> Value {
    let part = |part: &Part| match &part.kind {
        Some(part::Kind::Image(bytes)) => Image::new(bytes.to_vec())
            .ok()
            .map(|image| json!({"type": "image_url", "image_url": {"url": image.url()}})),
        Some(part::Kind::Text(text)) => Some(json!({"type": "text", "text": text})),
        None => None,
    };
    let mut object = json!({"role": message.role, "content": message.content});
    if !message.parts.is_empty() {
        object["content"] = message.parts.iter().filter_map(part).collect();
    }
    for (key, text) in [("reasoning_content", &message.reasoning), ("tool_call_id", &message.tool_call_id)] {
        if !text.is_empty() {
            object[key] = text.as_str().into();
        }
    }
    if !message.tool_calls.is_empty() {
        let calls = message.tool_calls.iter().map(|call| {
            json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}})
        });
        object["tool_calls"] = calls.collect();
    }
    object
}

fn as_markdown(message: &Message) -> String {
    // Indented, since no fence is safe around a tool's text.
    let code = |text: &str| text.lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n");
    let text = if message.role == "tool" { code(&message.content) } else { message.content.clone() };
    let calls = message.tool_calls.iter().map(|call| code(&format!("{} {}", call.name, call.arguments)));
    let blocks =
        [format!("## {}", message.role), text].into_iter().chain(calls).filter(|block| !block.is_empty());
    blocks.collect::<Vec<_>>().join("\n\n") + "\n"
}
