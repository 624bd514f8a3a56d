//! The four skill tools. Checks run in the order ownership, argument shape, file.

use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{LiveOutput, SkillCard, Tool, ToolResult};
use drover_chat::{Arguments, ToolSpec};
use drover_sandbox::Sandbox;
use serde_json::{Value, json};

use super::{Index, Skill, Skills, catalog, script};
use crate::arguments::{self, blocking};
use crate::output;

const LIST: &str = "list_skills";
const LOAD: &str = "load_skill";
const READ: &str = "read_skill_resource";
pub const RUN_SCRIPT: &str = "run_skill_script";
pub const NAMES: [&str; 4] = [LIST, LOAD, READ, RUN_SCRIPT];

pub fn all(
    skills: Skills,
    index: Index,
    cards: &[SkillCard],
    sandbox: Option<Arc<dyn Sandbox>>,
) -> Vec<Arc<dyn Tool>> {
    let has_functions = index.skills.values().any(|skill| matches!(skill, Skill::Memory(_)));
    let mut specs = specs(name_schema(cards, skills.max_catalog_bytes), has_functions);
    specs.retain(|spec| spec.name != RUN_SCRIPT || sandbox.is_some() || has_functions);
    let catalog = (!cards.is_empty()).then(|| catalog::catalog(cards, skills.max_catalog_bytes));
    let shared = Arc::new(Shared { skills, index, sandbox, catalog });
    specs.into_iter().map(|spec| Arc::new(SkillTool { spec, shared: shared.clone() }) as _).collect()
}

/// Three tools repeat the enum in the prompt, so it gets a quarter of the catalog's budget.
fn name_schema(cards: &[SkillCard], budget: usize) -> Value {
    let names: Value = cards.iter().map(|card| card.name.as_str()).collect();
    if cards.is_empty() || names.to_string().len() > budget / 4 {
        return json!({"type": "string"});
    }
    json!({"type": "string", "enum": names})
}

fn specs(name: Value, has_functions: bool) -> Vec<ToolSpec> {
    let spec = |name, description, properties: Value, required: &[&str]| {
        ToolSpec::new(
            name,
            description,
            json!({"type": "object", "properties": properties, "required": required}),
        )
    };
    let text = |description| json!({"type": "string", "description": description});
    let offset = json!({"type": "integer", "description": "Where to go on after a result that was cut."});
    let mut args = json!({"type": "array", "items": {"type": "string"}});
    if has_functions {
        args = json!({"anyOf": [args, {"type": "object"}]});
    }
    vec![
        spec(
            LIST,
            "List the available skills, with their descriptions.",
            json!({"query": text("Words that the name or description must contain."), "offset": offset}),
            &[],
        ),
        spec(
            LOAD,
            "Load a skill's instructions. When a task fits a skill's description, call this first and follow them.",
            json!({"name": name}),
            &["name"],
        ),
        spec(
            READ,
            "Read a file that belongs to a skill.",
            json!({"name": name, "resource": text("A path relative to the skill."), "offset": offset}),
            &["name", "resource"],
        ),
        spec(
            RUN_SCRIPT,
            "Run one of a skill's scripts in the work folder, and return its output.",
            json!({"name": name, "script": text("A path relative to the skill's scripts/ folder."), "args": args}),
            &["name", "script"],
        ),
    ]
}

struct SkillTool {
    spec: ToolSpec,
    shared: Arc<Shared>,
}

#[async_trait]
impl Tool for SkillTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn instructions(&self) -> Option<&str> {
        self.shared.catalog.as_deref()
    }

    fn is_idle(&self) -> bool {
        self.shared.index.skills.is_empty()
    }

    fn only_reads(&self) -> bool {
        self.spec.name != RUN_SCRIPT
    }

    fn checks_arguments(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Arguments, live: LiveOutput) -> ToolResult {
        let outcome = match self.spec.name.as_str() {
            LIST => self.shared.list(&arguments).await,
            LOAD => self.shared.load(&arguments).await,
            READ => self.shared.read(&arguments).await,
            _ => self.shared.run(&arguments, &live).await,
        };
        arguments::result(outcome.map_err(|error| output::cut(&error, self.shared.skills.max_result_bytes)))
    }
}

struct Shared {
    skills: Skills,
    /// As the response began.
    index: Index,
    sandbox: Option<Arc<dyn Sandbox>>,
    catalog: Option<String>,
}

impl Shared {
    /// Searches again for an unknown name, so a skill written earlier in this response is found too.
    async fn owner<'a>(&self, arguments: &'a Arguments) -> Result<(&'a str, Skill), String> {
        let name = arguments::text(arguments, "name")?;
        let skill = match self.index.skills.get(name) {
            Some(skill) => Some(skill.clone()),
            None => self.skills.index().await.skills.remove(name),
        };
        Ok((name, skill.ok_or_else(|| format!("Skill '{name}' not found in any runtime"))?))
    }

    async fn list(&self, arguments: &Arguments) -> Result<String, String> {
        let query = arguments::optional_text(arguments, "query")?.unwrap_or_default();
        let cards = self.skills.index().await.cards();
        Ok(catalog::listing(&cards, query, arguments::offset(arguments)?, self.skills.max_result_bytes))
    }

    async fn load(&self, arguments: &Arguments) -> Result<String, String> {
        let (name, skill) = self.owner(arguments).await?;
        let content = match skill {
            Skill::Folder(skill) => blocking(move || skill.content()).await?,
            Skill::Memory(skill) => skill.content(),
        };
        Ok(content.render(name, self.skills.max_result_bytes))
    }

    async fn read(&self, arguments: &Arguments) -> Result<String, String> {
        let (_, skill) = self.owner(arguments).await?;
        let resource = arguments::text(arguments, "resource")?.to_owned();
        let (offset, limit) = (arguments::offset(arguments)?, self.skills.max_result_bytes);
        let (bytes, size) = match skill {
            Skill::Folder(skill) => blocking(move || skill.read(&resource, offset, limit + 1)).await?,
            Skill::Memory(skill) => {
                let text = skill.read(&resource)?;
                (text.bytes().skip(offset).take(limit + 1).collect(), text.len())
            }
        };
        catalog::page(&bytes, offset, size, limit)
    }

    async fn run(&self, arguments: &Arguments, live: &LiveOutput) -> Result<String, String> {
        let (_, skill) = self.owner(arguments).await?;
        let (script, args) =
            (arguments::text(arguments, "script")?.to_owned(), arguments.get("args").cloned());
        let limit = self.skills.max_result_bytes;
        let skill = match skill {
            Skill::Folder(skill) => skill,
            Skill::Memory(skill) => {
                return Ok(output::cut(skill.run(&script, args.as_ref()).await?.trim(), limit));
            }
        };
        let sandbox =
            self.sandbox.as_deref().ok_or("Scripts cannot run, because this server has no sandbox")?;
        let host_programs = sandbox.has_host_programs();
        let command =
            blocking(move || script::command(&skill, &script, args.as_ref(), host_programs)).await?;
        let (text, exit) = output::run(sandbox, command, live, limit).await?;
        Ok(output::with_status(text.trim(), exit))
    }
}
