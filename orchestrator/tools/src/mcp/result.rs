//! Turns an MCP result, as it is on the wire, into text and images for a model.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_agent::ToolResult;
use drover_chat::Image;
use serde_json::Value;

/// Later ones are only named.
const MAX_IMAGES: usize = 16;

pub fn read(result: &Value) -> ToolResult {
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let (mut parts, mut images, mut length) = (Vec::new(), Vec::new(), 0);
    for it in blocks {
        let image = image(it).filter(|_| images.len() < MAX_IMAGES);
        // Events carry only the text, so it names each image.
        let part = image.as_ref().map_or_else(|| block(it), |image| format!("[image: {image:?}]"));
        images.extend(image.map(|image| (length + part.len(), image)));
        if !part.is_empty() {
            length += part.len() + 1;
            parts.push(part);
        }
    }
    // Servers are asked to repeat structured content as text, so it is only needed when they do not.
    let has_text = blocks.iter().any(|block| block["text"].as_str().is_some_and(|text| !text.is_empty()));
    if !has_text && !result["structuredContent"].is_null() {
        parts.push(result["structuredContent"].to_string());
    }
    let text = if parts.is_empty() { "(no output)".into() } else { parts.join("\n") };
    ToolResult { text, images, is_error: result["isError"] == true }
}

fn image(block: &Value) -> Option<Image> {
    let data = if block["type"] == "image" { &block["data"] } else { &block["resource"]["blob"] };
    Image::from_base64(data.as_str()?).ok()
}

fn block(block: &Value) -> String {
    let field = |name: &str| block[name].as_str().unwrap_or_default();
    match field("type") {
        "text" => field("text").into(),
        kind @ ("image" | "audio") => {
            format!("[{kind}: {}, {} bytes, not shown]", field("mimeType"), decoded_size(field("data")))
        }
        "resource" => resource(&block["resource"]),
        "resource_link" => format!("[link: {} at {}] {}", field("name"), field("uri"), field("description"))
            .trim_end()
            .into(),
        kind => format!("[{kind} content, not shown]"),
    }
}

fn resource(resource: &Value) -> String {
    let uri = resource["uri"].as_str().unwrap_or_default();
    let blob = resource["blob"].as_str().unwrap_or_default();
    let decoded =
        || String::from_utf8(BASE64_STANDARD.decode(blob).ok()?).ok().filter(|text| !text.contains('\0'));
    match resource["text"].as_str().map(String::from).or_else(decoded) {
        Some(text) => format!("[resource: {uri}]\n{text}"),
        None => {
            let kind = resource["mimeType"].as_str().unwrap_or("binary");
            format!("[resource: {uri}, {kind}, {} bytes, not shown]", decoded_size(blob))
        }
    }
}

fn decoded_size(base64: &str) -> usize {
    base64.trim_end_matches('=').len() * 3 / 4
}
