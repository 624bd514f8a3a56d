//! Skills that are registered in Rust.

use std::collections::BTreeMap;

use drover_chat::Arguments;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;

use super::catalog::Content;

type Script = Box<dyn Fn(Arguments) -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

pub struct MemorySkill {
    pub(super) name: String,
    pub(super) description: String,
    instructions: String,
    resources: BTreeMap<String, String>,
    scripts: BTreeMap<String, Script>,
}

impl MemorySkill {
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        instructions: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            instructions: instructions.into(),
            resources: BTreeMap::new(),
            scripts: BTreeMap::new(),
        }
    }

    #[must_use]
    pub fn resource(mut self, path: impl Into<String>, text: impl Into<String>) -> Self {
        self.resources.insert(path.into(), text.into());
        self
    }

    /// Adds a function that `run_skill_script` calls with an object. It runs in this process, unconfined.
    #[must_use]
    pub fn script<F>(
        mut self,
        name: impl Into<String>,
        run: impl Fn(Arguments) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        self.scripts.insert(name.into(), Box::new(move |arguments| run(arguments).boxed()));
        self
    }

    pub(super) fn content(&self) -> Content {
        let resources = self.resources.keys().cloned().collect();
        Content { body: self.instructions.clone(), directory: None, resources }
    }

    pub(super) fn read(&self, resource: &str) -> Result<&str, String> {
        let missing = || format!("Resource '{resource}' not found in skill '{}'", self.name);
        self.resources.get(resource).map(String::as_str).ok_or_else(missing)
    }

    pub(super) async fn run(&self, script: &str, args: Option<&Value>) -> Result<String, String> {
        let name = &self.name;
        let arguments = match args {
            None | Some(Value::Null) => Arguments::new(),
            Some(Value::Object(arguments)) => arguments.clone(),
            Some(_) => {
                return Err(format!(
                    "Script '{script}' of skill '{name}' requires named arguments: an object"
                ));
            }
        };
        let run = self.scripts.get(script).or_else(|| self.scripts.get(script.strip_prefix("scripts/")?));
        run.ok_or_else(|| format!("Script '{script}' not found in skill '{name}'"))?(arguments).await
    }
}
