//! The tools of one response: the client's, the server's and the provider's.

use std::sync::Arc;

use drover_chat::{Error, Message, Request, ToolCall, ToolChoice, ToolSpec};
use serde_json::Value;

use crate::{FileWatch, Model, Offer, Scope, Tool, ToolSource, text, transcript};

const MAX_SCHEMA_FAULTS: usize = 5;
const MAX_FAULT_BYTES: usize = 400;

#[derive(Default)]
pub(crate) struct EnabledTools {
    client: Vec<ToolSpec>,
    server: Vec<Arc<dyn Tool>>,
    pub(crate) hosted: Vec<String>,
    pub(crate) folder_note: Option<String>,
    pub(crate) watch: Option<Arc<dyn FileWatch>>,
}

impl EnabledTools {
    pub(crate) async fn gather(
        request: &Request,
        model: &dyn Model,
        source: &dyn ToolSource,
    ) -> Result<Self, Error> {
        let mut tools = Self { client: request.tools.clone(), ..Self::default() };
        let names = request.options.enabled_tools.as_deref();
        let enabled = request.options.enable_tools.unwrap_or(names.is_some());
        if enabled && request.raw_prompt.is_none() {
            let scope = Scope {
                caller: request.caller.clone(),
                session_id: request.session_id.clone(),
                workdir: request.workdir.clone(),
                read_only: request.options.read_only == Some(true),
                storage: request.storage.clone(),
                background: request.background,
                enabled: request.options.enabled_tools.clone(),
            };
            let (offer, hosted) = (source.offer(&scope).await?, model.hosted_tools());
            tools.folder_note.clone_from(&offer.folder_note);
            tools.watch.clone_from(&offer.watch);
            match names {
                Some(names) => {
                    if tools.pick(names, offer, hosted).is_err() {
                        // The error lists the known tools, and that offer may have left out the ones not named.
                        tools.pick(names, source.offer(&Scope { enabled: None, ..scope }).await?, hosted)?;
                    }
                }
                None => tools.server = offer.tools.into_iter().filter(|tool| !tool.is_idle()).collect(),
            }
            let client = &tools.client;
            tools.server.retain(|tool| {
                !tool.yields_to_client() || client.iter().all(|it| it.name != tool.spec().name)
            });
        }
        tools.check(request)?;
        Ok(tools)
    }

    /// Keeps the offer's order, so that the prompt does not depend on the order of `names`.
    fn pick(&mut self, names: &[String], offer: Offer, hosted: &[&str]) -> Result<(), Error> {
        let known = || offer.tools.iter().map(|tool| tool.spec().name.as_str()).chain(hosted.iter().copied());
        if let Some(name) = names.iter().find(|name| !known().any(|known| known == *name)) {
            let known = match text::list(known()) {
                none if none.is_empty() => "the server has no tools".into(),
                some => format!("the known tools are {some}"),
            };
            let message = format!("`enabled_tools` names the unknown tool {name:?}; {known}");
            return Err(Error::invalid("enabled_tools", message)
                .hint("`drover tools` shows what is on offer, and why a tool failed to load"));
        }
        let named = |name: &str| names.iter().any(|named| named == name);
        self.hosted = hosted.iter().filter(|name| named(name)).map(ToString::to_string).collect();
        self.server = offer.tools.into_iter().filter(|tool| named(&tool.spec().name)).collect();
        Ok(())
    }

    fn check(&self, request: &Request) -> Result<(), Error> {
        let mut ours = self.server_names().chain(self.hosted.iter().map(String::as_str));
        if let Some(name) = ours.find(|name| self.is_client(name)) {
            let message = format!("`tools` has a tool named `{name}`, and so has the server");
            return Err(Error::invalid("tools", message)
                .hint("rename yours, or leave the server's out of `enabled_tools`"));
        }
        let problem = match &request.tool_choice {
            ToolChoice::Auto | ToolChoice::None => return Ok(()),
            _ if self.is_empty() => "demands a call, but the request has no tools".into(),
            _ if request.options.max_tool_calls_per_message == Some(0) => {
                "demands a call, but `max_tool_calls_per_message` is 0".into()
            }
            ToolChoice::Named(name) if !self.names().any(|known| known == name) => {
                format!("names {name:?}, but the tools are {}", text::list(self.names()))
            }
            _ => return Ok(()),
        };
        Err(Error::invalid("tool_choice", format!("`tool_choice` {problem}")))
    }

    /// Adds the server tools' instructions to the system prompt.
    pub(crate) fn instruct(&self, messages: &mut Vec<Message>) {
        let mut texts = Vec::new();
        for text in self.server.iter().filter_map(|tool| tool.instructions()) {
            if !text.is_empty() && !texts.contains(&text) {
                texts.push(text);
            }
        }
        if !texts.is_empty() {
            transcript::instruct(messages, &texts.join("\n\n"));
        }
    }

    pub(crate) fn specs(&self) -> Vec<ToolSpec> {
        self.client.iter().chain(self.server.iter().map(|tool| tool.spec())).cloned().collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.client.is_empty() && !self.is_server_loop()
    }

    /// Whether the request asked for any tool that the client does not run itself.
    pub(crate) fn is_server_loop(&self) -> bool {
        !self.server.is_empty() || !self.hosted.is_empty()
    }

    pub(crate) fn is_client(&self, name: &str) -> bool {
        self.client.iter().any(|spec| spec.name == name)
    }

    pub(crate) fn server(&self) -> &[Arc<dyn Tool>] {
        &self.server
    }

    pub(crate) fn server_names(&self) -> impl Iterator<Item = &str> {
        self.server.iter().map(|tool| tool.spec().name.as_str())
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let client = self.client.iter().map(|spec| spec.name.as_str());
        client.chain(self.server_names()).chain(self.hosted.iter().map(String::as_str))
    }

    /// The server tool that can take this call, or what to tell the model instead.
    pub(crate) fn resolve(&self, call: &ToolCall) -> Result<Arc<dyn Tool>, String> {
        let Some(tool) = self.server.iter().find(|tool| tool.spec().name == call.name) else {
            let known = text::list(self.names());
            return Err(format!("Error: there is no tool named `{}`. The tools are: {known}.", call.name));
        };
        let faults = if tool.checks_arguments() { Vec::new() } else { schema_faults(tool.spec(), call) };
        if !faults.is_empty() {
            let (name, faults) = (&call.name, faults.join("; "));
            return Err(format!(
                "Error: invalid arguments for `{name}`: {faults}. Correct them and call again."
            ));
        }
        Ok(Arc::clone(tool))
    }
}

fn schema_faults(spec: &ToolSpec, call: &ToolCall) -> Vec<String> {
    // A schema that cannot be compiled is not the model's fault: the tool judges for itself.
    let schema = drover_chat::schema::check_size(&spec.parameters).ok().map(|()| &spec.parameters);
    let Some(Ok(validator)) = schema.map(|schema| jsonschema::options().offline().build(schema)) else {
        return Vec::new();
    };
    let arguments = Value::Object(call.arguments.clone());
    let describe = |fault: jsonschema::ValidationError| {
        let problem = text::cut(&fault.to_string(), MAX_FAULT_BYTES, "for length");
        match fault.instance_path().as_str().trim_start_matches('/') {
            "" => problem,
            path => format!("`{path}`: {problem}"),
        }
    };
    validator.iter_errors(&arguments).take(MAX_SCHEMA_FAULTS).map(describe).collect()
}
