//! `drover show`.

use std::io::{self, Write};

use anyhow::Result;
use drover_chat::units::show_count;
use drover_proto::v1::{Model, Placement, ShowRequest, ShowResponse};
use indicatif::{BinaryBytes, DecimalBytes};
use serde_json::{Value, json};

use super::list::model_json;
use crate::args::Show;
use crate::client::{Client, Refusal};
use crate::terminal;

pub async fn show(client: &Client, args: &Show) -> Result<()> {
    let request = ShowRequest { model: client.model_name(&args.model).await? };
    let mut shown = client.models().show(request).await.map_err(Refusal)?.into_inner();
    let model = shown.model.take().unwrap_or_default();
    if args.json {
        return Ok(terminal::json(&as_json(&model, &shown))?);
    }
    for (label, text) in lines(&model, &shown).into_iter().filter(|(_, text)| !text.is_empty()) {
        writeln!(
            io::stdout(),
            "{label:<14}{}",
            terminal::plain(&text).replace('\n', &format!("\n{:14}", ""))
        )?;
    }
    match &shown.placement {
        Some(placement) => placement.warnings.iter().for_each(terminal::warning),
        None => terminal::warning(format!("it cannot be loaded: {}", shown.placement_problem)),
    }
    Ok(())
}

fn lines(model: &Model, shown: &ShowResponse) -> [(&'static str, String); 13] {
    let known = |count: u64, text: String| if count > 0 { text } else { String::new() };
    let context =
        match (shown.placement.as_ref().map_or(model.context, |it| it.context), shown.trained_context) {
            (context, trained) if trained == 0 || trained == context => {
                known(context.into(), context.to_string())
            }
            (context, trained) => format!("{context}, of {trained} trained"),
        };
    [
        ("Name", model.name.clone()),
        ("Aliases", model.aliases.join(", ")),
        ("Architecture", shown.architecture.clone()),
        ("Parameters", known(shown.parameters, show_count(shown.parameters))),
        ("Quantization", shown.quantization.clone()),
        ("Size", known(model.size_bytes, DecimalBytes(model.size_bytes).to_string())),
        ("Context", context),
        ("Capabilities", model.capabilities.join(", ")),
        ("Tool format", shown.tool_format.clone()),
        ("System", shown.system.clone()),
        ("Backend", model.backend.clone()),
        ("Placement", shown.placement.as_ref().map(|it| placement(it, model)).unwrap_or_default()),
        ("Files", shown.path.clone()),
    ]
}

fn placement(placement: &Placement, model: &Model) -> String {
    let Placement { devices, memory_bytes, parallel, evicts, .. } = placement;
    format!(
        "{} on {}, with up to {} and {parallel} requests at once{}",
        if model.state == "unloaded" { "would load" } else { "loaded" },
        devices.join(", "),
        BinaryBytes(*memory_bytes),
        if evicts.is_empty() { String::new() } else { format!(", after unloading {}", evicts.join(", ")) },
    )
}

fn as_json(model: &Model, shown: &ShowResponse) -> Value {
    let text = |text: &String| json!((!text.is_empty()).then_some(text));
    let placement = shown.placement.as_ref().map(|it| {
        json!({
            "devices": it.devices, "memory_bytes": it.memory_bytes, "context": it.context, "parallel": it.parallel,
            "evicts": it.evicts, "warnings": it.warnings,
        })
    });
    let mut object = model_json(model);
    for (key, value) in [
        ("path", text(&shown.path)),
        ("architecture", text(&shown.architecture)),
        ("parameters", shown.parameters.into()),
        ("quantization", text(&shown.quantization)),
        ("trained_context", shown.trained_context.into()),
        ("tool_format", text(&shown.tool_format)),
        ("system", text(&shown.system)),
        ("placement", placement.into()),
        ("placement_problem", text(&shown.placement_problem)),
    ] {
        object[key] = value;
    }
    object
}
