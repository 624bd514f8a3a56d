//! The tools that run at Anthropic: how they are asked for, and how their blocks read as calls and results.

use std::collections::BTreeMap;

use drover_chat::{Arguments, Error, ToolCall};
use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

use crate::config::{HostedToolConfig, bad_setting};
use crate::json::Loose;

pub(super) const CODE_EXECUTION: &str = "code_execution";
pub(super) const NAMES: [&str; 3] = [CODE_EXECUTION, "web_search", "web_fetch"];

pub(super) struct HostedTools(BTreeMap<String, HostedToolConfig>);

impl Default for HostedTools {
    fn default() -> Self {
        let tool = |name: &str, version: &str, beta: Option<&str>| {
            (name.into(), HostedToolConfig { version: version.into(), beta: beta.map(Into::into) })
        };
        Self(BTreeMap::from([
            tool(CODE_EXECUTION, "code_execution_20250825", Some("code-execution-2025-08-25")),
            tool("web_search", "web_search_20250305", None),
            tool("web_fetch", "web_fetch_20250910", None),
        ]))
    }
}

impl HostedTools {
    pub(super) fn new(provider: &str, overrides: &BTreeMap<String, HostedToolConfig>) -> Result<Self, Error> {
        let mut tools = Self::default();
        for (name, tool) in overrides {
            let plain = |text: &String| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
            if !NAMES.contains(&name.as_str()) {
                return Err(bad_setting(
                    provider,
                    "hosted_tools",
                    &format!("names the unknown tool {name:?}"),
                )
                .hint(format!("the hosted tools are {}", NAMES.join(", "))));
            }
            if !tool.beta.iter().chain([&tool.version]).all(plain) {
                let problem = format!("gives `{name}` a `type` or `beta` that is not one word");
                return Err(bad_setting(provider, "hosted_tools", &problem));
            }
            tools.0.insert(name.clone(), tool.clone());
        }
        Ok(tools)
    }

    pub(super) fn definitions<'a>(&'a self, enabled: &'a [String]) -> impl Iterator<Item = Value> + 'a {
        enabled.iter().filter_map(|name| Some(json!({"type": self.0.get(name)?.version, "name": name})))
    }

    pub(super) fn headers(&self, enabled: &[String]) -> HeaderMap {
        let mut betas: Vec<_> = enabled.iter().filter_map(|name| self.0.get(name)?.beta.as_deref()).collect();
        betas.sort_unstable();
        betas.dedup();
        let mut headers = HeaderMap::new();
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        if let Some(betas) = HeaderValue::try_from(betas.join(",")).ok().filter(|betas| !betas.is_empty()) {
            headers.insert("anthropic-beta", betas);
        }
        headers
    }
}

/// The call that a `server_tool_use` block stands for.
pub(super) fn call(block: &Value) -> ToolCall {
    let mut arguments: Arguments = block["input"].as_object().cloned().unwrap_or_default();
    let name = match block["name"].text() {
        name @ ("bash_code_execution" | "text_editor_code_execution") => {
            arguments.insert("kind".into(), name.trim_end_matches("_code_execution").into());
            CODE_EXECUTION
        }
        other => other,
    };
    ToolCall { id: block["id"].text().into(), name: name.into(), arguments }
}

/// The text of a `..._tool_result` block's content, or its error code.
pub(super) fn result(content: &Value) -> Result<String, &str> {
    let kind = content["type"].text();
    if kind.ends_with("_error") || content["error_code"].is_string() {
        return Err(content["error_code"].as_str().unwrap_or("unknown"));
    }
    Ok(match content {
        Value::String(text) => text.clone(),
        Value::Array(pages) => {
            pages.iter().map(|page| link(&page["title"], page)).collect::<Vec<_>>().join("\n\n")
        }
        _ if kind.starts_with("web_fetch") => link(&content["content"]["title"], content),
        _ if kind.starts_with("text_editor") => edit(content),
        _ => command(content),
    })
}

fn link(title: &Value, page: &Value) -> String {
    format!("{}\n{}", title.text(), page["url"].text()).trim().to_owned()
}

/// The result's type does not always name the command, so its fields decide.
fn edit(result: &Value) -> String {
    if result["is_file_update"].is_boolean() || result["type"].text().ends_with("create_result") {
        return if result["is_file_update"] == true { "Updated" } else { "Created" }.into();
    }
    match result["content"].as_str() {
        Some(content) => content.into(),
        None => result["lines"].items().iter().map(Loose::text).collect::<Vec<_>>().join("\n"),
    }
}

fn command(result: &Value) -> String {
    let stderr =
        result["stderr"].as_str().filter(|text| !text.is_empty()).map(|text| format!("stderr:\n{text}"));
    let code =
        result["return_code"].as_i64().filter(|&code| code != 0).map(|code| format!("return_code: {code}"));
    let mut text = result["stdout"].text().to_owned();
    for part in stderr.into_iter().chain(code) {
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &part;
    }
    text
}
