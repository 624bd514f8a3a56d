//! Turns a request's wishes about reasoning into template variables and a limit for the worker.

use serde_json::{Map, Value};

use super::probe::EFFORTS;
use super::{ThinkingBudget, Variant};
use crate::format::{Think, kimi_k3};
use crate::parser::Start;
use crate::{Options, ToolFormat};

/// The markers that the template has for reasoning. None for a model that does not reason.
pub fn markers(source: &str, format: ToolFormat) -> Option<Think> {
    let own = format.markup().think;
    // Its template builds every tag from pieces.
    if format == ToolFormat::KimiK3 {
        return Some(own);
    }
    let written =
        |think: &Think| !think.is_block || source.contains(think.open) || source.contains(think.close);
    [own, Think::TAGS].into_iter().find(written)
}

pub fn is_off(options: &Options) -> bool {
    match options.thinking_budget {
        Some(tokens) => tokens == 0,
        None => options.reasoning_effort.as_deref() == Some("none"),
    }
}

/// Nothing is set unless the request asks, so that the template's own defaults hold.
pub fn variables(options: &Options, variant: &Variant, format: ToolFormat) -> Map<String, Value> {
    let mut variables = Map::new();
    let off = is_off(options);
    if options.thinking_budget.is_none() && options.reasoning_effort.is_none() {
        return variables;
    }
    variables.insert("enable_thinking".into(), (!off).into());
    if variant.reads_thinking {
        variables.insert("thinking".into(), (!off).into());
    }
    // These templates print or pass over any effort, but their models have learned only a few.
    let (name, accepted): (_, &[_]) = match format {
        ToolFormat::Harmony => ("reasoning_effort", &["low", "medium", "high"]),
        ToolFormat::KimiK3 => ("thinking_effort", &["low", "high", "max"]),
        ToolFormat::Muse if variant.source.contains("reasoning_strength") => {
            ("reasoning_strength", &["low", "medium", "high"])
        }
        ToolFormat::Muse if variant.shapes.efforts == EFFORTS => {
            ("reasoning_effort", &["minimal", "low", "medium", "high"])
        }
        _ => ("reasoning_effort", &variant.shapes.efforts),
    };
    match format {
        ToolFormat::KimiK3 => variables.insert("thinking".into(), (!off).into()),
        ToolFormat::Muse => variables.insert("disable_reasoning".into(), off.into()),
        ToolFormat::MiniMaxM3 => {
            variables.insert("thinking_mode".into(), if off { "disabled" } else { "enabled" }.into())
        }
        _ => None,
    };
    let effort = if off { Some("none") } else { options.reasoning_effort.as_deref() };
    // A budget alone must switch on a model whose only switch is the effort.
    let effort =
        effort.or((accepted.len() < EFFORTS.len() && accepted.contains(&"none")).then_some("medium"));
    if let Some(effort) = effort {
        variables.insert(name.into(), nearest(effort, accepted).into());
    }
    variables
}

/// The accepted effort that is closest to `effort`. Asking for some reasoning never gives none.
fn nearest<'e>(effort: &'e str, accepted: &[&'static str]) -> &'e str {
    let rank = |effort: &str| EFFORTS.iter().position(|known| *known == effort);
    let Some(wanted) = rank(effort) else { return effort };
    let candidates = accepted.iter().rev().filter(|candidate| wanted == 0 || **candidate != "none");
    candidates
        .min_by_key(|candidate| rank(candidate).map(|rank| rank.abs_diff(wanted)))
        .map_or(effort, |found| found)
}

/// Where the prompt leaves the model.
pub fn start(prompt: &str, think: Think) -> Start {
    match prompt.trim_end() {
        text if text.ends_with(think.open) => Start::InReasoning,
        text if think.is_block && text.ends_with(think.close) => Start::AfterReasoning,
        text if text.ends_with(kimi_k3::RESPONSE.open) => Start::AfterReasoning,
        _ => Start::Fresh,
    }
}

pub fn limit(options: &Options, think: Think, start: Start) -> Option<ThinkingBudget> {
    let tokens = if is_off(options) { 0 } else { options.thinking_budget? };
    let open = match start {
        Start::Fresh => think.open,
        Start::InReasoning => "",
        Start::AfterReasoning | Start::InAnswer => return None,
    };
    Some(ThinkingBudget { open: open.into(), close: think.close.into(), tokens, force: think.leave.into() })
}
