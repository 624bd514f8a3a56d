//! Reads `tools`, as the conversation has since changed them.

use std::collections::HashMap;

use drover_chat::{Error, ToolSpec};

use crate::http::fields;
use crate::http::json::{Content, Object};

/// Each tool, in the order of its first declaration, and whether the model sees it.
#[derive(Default)]
struct Toolset {
    tools: Vec<(ToolSpec, bool)>,
    positions: HashMap<String, usize>,
    warnings: Vec<String>,
}

/// Claude Code declares most tools with `defer_loading`, and refers to one when the model has asked for it.
pub(super) fn read(body: &Object) -> Result<(Vec<ToolSpec>, Vec<String>), Error> {
    let mut toolset = Toolset::default();
    for tool in body.or_default::<Vec<Object>>("tools")? {
        if let Some(spec) = toolset.spec(&tool)? {
            toolset.push(spec, !tool.or_default::<bool>("defer_loading")?);
        }
    }
    for message in body.required::<Vec<Object>>("messages")? {
        toolset.follow(message.or_default("content")?)?;
    }
    if let Some(choice) = body.optional::<Object>("tool_choice")? {
        toolset.show(choice.or_default("name")?, true);
    }
    let shown = toolset.tools.into_iter().filter_map(|(spec, shown)| shown.then_some(spec));
    Ok((shown.collect(), toolset.warnings))
}

impl Toolset {
    fn follow(&mut self, content: Content) -> Result<(), Error> {
        let Content::Parts(blocks) = content else { return Ok(()) };
        for block in blocks {
            match block.required("type")? {
                "tool_result" => self.follow(block.or_default("content")?)?,
                "tool_reference" => self.show(block.required("tool_name")?, true),
                "tool_addition" => self.change(&block.required("tool")?, true)?,
                "tool_removal" => self.change(&block.required("tool")?, false)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn change(&mut self, tool: &Object, shown: bool) -> Result<(), Error> {
        match tool.required("type")? {
            "tool_reference" => self.show(tool.required("name")?, shown),
            "tool_definition" => {
                let Some(spec) = self.spec(&tool.required("definition")?)? else { return Ok(()) };
                match self.named(&spec.name) {
                    Some(known) => *known = (spec, shown),
                    None => self.push(spec, shown),
                }
            }
            _ => return Err(tool.unsupported("type", "tool_reference or tool_definition")),
        }
        Ok(())
    }

    fn show(&mut self, name: &str, shown: bool) {
        if let Some(tool) = self.named(name) {
            tool.1 = shown;
        }
    }

    fn named(&mut self, name: &str) -> Option<&mut (ToolSpec, bool)> {
        self.tools.get_mut(*self.positions.get(name)?)
    }

    fn push(&mut self, spec: ToolSpec, shown: bool) {
        self.positions.insert(spec.name.clone(), self.tools.len());
        self.tools.push((spec, shown));
    }

    fn spec(&mut self, tool: &Object) -> Result<Option<ToolSpec>, Error> {
        let Some(kind) = tool.optional::<&str>("type")?.filter(|&kind| kind != "custom") else {
            return fields::function(tool, "input_schema").map(Some);
        };
        fields::warn_of_skipped_tool(&mut self.warnings, kind);
        Ok(None)
    }
}
