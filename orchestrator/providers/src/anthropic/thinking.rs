//! The `thinking` of a request. Each generation of models takes other modes, and says so when it refuses one.

use drover_chat::Options;
use serde_json::{Value, json};

use crate::json::{Loose, remove};
use crate::refusal::Refusal;

/// For a model that wants a budget where the client left it to the model.
const USUAL_BUDGET: u32 = 8192;

pub(super) fn mode(options: &Options) -> Option<Value> {
    let mut thinking = match (&options.thinking, options.thinking_budget) {
        (Some(own), _) => own.clone(),
        (None, Some(0)) => json!({"type": "disabled"}),
        (None, budget) => json!({"type": "enabled", "budget_tokens": budget?}),
    };
    // Newer models otherwise send their reasoning's signature without its text.
    if matches!(thinking["type"].text(), "enabled" | "adaptive") && thinking["display"].is_null() {
        thinking["display"] = "summarized".into();
    }
    Some(thinking)
}

/// Returns whether it changed the body. `changes` counts the modes that have been refused.
pub(super) fn adapt(refusal: &Refusal, body: &mut Value, changes: &mut u32) -> bool {
    // A block is bound to all that came before it, and the loop may have cut a result or withdrawn the tools.
    if refusal.blames(&["signature", "cannot be modified"]) {
        return strip_blocks(body);
    }
    let Some(thinking) = body.get_mut("thinking").filter(|_| refusal.blames(&["thinking"])) else {
        return false;
    };
    if refusal.blames(&["display"]) && remove(thinking, "display") {
        return true;
    }
    *changes += 1;
    match thinking["type"].text() {
        _ if *changes > 1 || refusal.blames(&["tool_choice"]) => return remove(body, "thinking"),
        "enabled" if refusal.blames(&["adaptive"]) => {
            thinking["type"] = "adaptive".into();
            remove(thinking, "budget_tokens");
        }
        "adaptive" => (thinking["type"], thinking["budget_tokens"]) = ("enabled".into(), USUAL_BUDGET.into()),
        "disabled" if refusal.blames(&["between_tools"]) => thinking["type"] = "between_tools".into(),
        _ => return remove(body, "thinking"),
    }
    true
}

fn strip_blocks(body: &mut Value) -> bool {
    let Some(messages) = body["messages"].as_array_mut() else { return false };
    let is_thinking = |block: &mut Value| block["type"].text().ends_with("thinking");
    let contents = messages.iter_mut().filter_map(|message| message["content"].as_array_mut());
    let stripped: usize = contents.map(|blocks| blocks.extract_if(.., is_thinking).count()).sum();
    messages.retain(|message| !message["content"].items().is_empty());
    stripped > 0
}
