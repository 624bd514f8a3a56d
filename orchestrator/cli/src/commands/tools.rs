//! `drover tools` and `drover skills`.

use anyhow::Result;
use drover_proto::v1::{ListToolsRequest, ListToolsResponse};
use serde_json::{Value, json};

use crate::client::{Client, Refusal};
use crate::terminal;

const SUMMARY_WIDTH: usize = 90;

pub async fn tools(client: &Client, as_json: bool) -> Result<()> {
    let ListToolsResponse { tools, warnings, .. } = list(client).await?;
    if as_json {
        let tools = tools.iter().map(|tool| {
            let parameters = serde_json::from_str::<Value>(&tool.parameters).unwrap_or_default();
            json!({"name": tool.name, "description": tool.description, "parameters": parameters})
        });
        terminal::json(&tools.collect())?;
    } else {
        terminal::table(
            ["NAME", "DESCRIPTION"],
            tools.iter().map(|tool| [tool.name.clone(), summary(&tool.description)]),
        )?;
    }
    warnings.iter().for_each(terminal::warning);
    Ok(())
}

pub async fn skills(client: &Client, as_json: bool) -> Result<()> {
    let ListToolsResponse { skills, warnings, .. } = list(client).await?;
    if as_json {
        let skills = skills
            .iter()
            .map(|s| json!({"name": s.name, "description": s.description, "location": s.location}));
        terminal::json(&skills.collect())?;
    } else {
        let rows = skills
            .iter()
            .map(|skill| [skill.name.clone(), summary(&skill.description), skill.location.clone()]);
        terminal::table(["NAME", "DESCRIPTION", "LOCATION"], rows)?;
        if skills.is_empty() {
            terminal::notice(
                "No skills were found. A skill is a folder with a SKILL.md under one of `[skills] paths`.",
            );
        }
    }
    warnings.iter().for_each(terminal::warning);
    Ok(())
}

async fn list(client: &Client) -> Result<ListToolsResponse> {
    Ok(client.inference().list_tools(ListToolsRequest {}).await.map_err(Refusal)?.into_inner())
}

fn summary(description: &str) -> String {
    let line = description.split_whitespace().collect::<Vec<_>>().join(" ");
    console::truncate_str(&line, SUMMARY_WIDTH, "...").into_owned()
}
