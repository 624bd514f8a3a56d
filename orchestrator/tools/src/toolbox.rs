//! Puts together the tools that one response may call.

use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{Offer, Scope, ToolSource};
use drover_chat::{Error, ErrorKind};
use drover_sandbox::Sandbox;
use globset::{Glob, GlobMatcher};

use crate::code::{self, Host};
use crate::folders::{Folders, Watch};
use crate::skills::{self, SkillSource, Skills};
use crate::{ToolboxConfig, mcp};

pub struct Toolbox {
    /// `None` allows everything.
    allow: Option<Vec<GlobMatcher>>,
    folders: Folders,
    host: Host,
    substitute: Option<Arc<dyn Sandbox>>,
    skills: Skills,
    mcp: mcp::Servers,
    max_result_bytes: usize,
}

impl Toolbox {
    /// Returns at once; MCP servers start in the background. Needs a tokio runtime.
    pub fn new(config: ToolboxConfig) -> Result<Self, Error> {
        let ToolboxConfig { tools, skills, mcp, state_dir } = config;
        let allow = tools.allow.as_ref().map(|names| names.iter().map(|name| matcher(name)).collect());
        Ok(Self {
            allow: allow.transpose()?,
            folders: Folders::new(&state_dir, &tools),
            host: Host::new(&tools, &state_dir),
            substitute: None,
            skills: Skills::new(&skills, tools.max_result_bytes),
            mcp: mcp::Servers::start(mcp, tools.max_result_bytes),
            max_result_bytes: tools.max_result_bytes,
        })
    }

    /// Adds a source of skills, which wins over those before it.
    #[must_use]
    pub fn with_skills(mut self, source: SkillSource) -> Self {
        self.skills.sources.push(Arc::new(source));
        self
    }

    /// Runs code and scripts in `sandbox`, and not on this machine. The file tools are then not offered.
    #[must_use]
    pub fn with_sandbox(mut self, sandbox: Arc<dyn Sandbox>) -> Self {
        self.substitute = Some(sandbox);
        self
    }

    /// Stops the MCP servers, and waits until finished responses' folders are gone.
    pub async fn shutdown(&self) {
        tokio::join!(self.mcp.stop(), self.folders.close());
    }

    fn allows(&self, name: &str) -> bool {
        self.allow.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.is_match(name)))
    }

    /// Adds the code tools that can run, and returns their sandbox.
    async fn offer_code(&self, scope: &Scope, offer: &mut Offer) -> Result<Option<Arc<dyn Sandbox>>, Error> {
        let limit = self.max_result_bytes;
        let workspace = Arc::new(self.folders.workspace(scope).await?);
        if let Some(sandbox) = &self.substitute {
            offer
                .tools
                .extend([code::python(sandbox.clone(), None, limit), code::terminal(sandbox.clone(), limit)]);
            return Ok(Some(sandbox.clone()));
        }
        if !code::NAMES.into_iter().chain([skills::RUN_SCRIPT]).any(|name| self.allows(name)) {
            return Ok(None);
        }
        let Some(policy) = self.host.policy(&mut offer.warnings).await else { return Ok(None) };
        offer.warnings.extend(self.folders.warnings().await);
        if workspace.is_read_only() && policy.unconfined {
            return Err(Error::invalid(
                "read_only",
                "`read_only` needs the sandbox, but [tools] unconfined is true",
            )
            .hint("remove `unconfined` from the config, or work on a copy of the folder"));
        }
        offer.watch =
            Some(Arc::new(Watch::new(workspace.clone())) as _).filter(|_| !workspace.is_read_only());
        let sandbox = code::local_sandbox(policy.clone(), workspace.clone());
        let is_wanted = |name: &str| {
            self.allows(name) && scope.enabled.as_ref().is_none_or(|it| it.iter().any(|it| it == name))
        };
        if code::NAMES.into_iter().any(is_wanted) {
            offer.folder_note = Some(code::folder_note(&workspace).await);
        }
        if policy.python.is_some() {
            let packages = if is_wanted("python") {
                Some(self.host.packages(&policy, &self.folders).await)
            } else {
                None
            };
            offer.tools.push(code::python(sandbox.clone(), packages, limit));
        }
        let read = code::read_file(workspace.clone(), policy.hidden.clone(), limit);
        offer.tools.extend([code::terminal(sandbox.clone(), limit), read, code::edit_file(workspace)]);
        Ok(Some(sandbox))
    }

    /// A misspelt name would otherwise just switch its tool off.
    fn warn_of_idle_patterns(&self, offer: &mut Offer) {
        let offered = || offer.tools.iter().map(|tool| tool.spec().name.as_str());
        let known = || code::NAMES.into_iter().chain(skills::NAMES).chain(offered());
        for glob in self.allow.iter().flatten().filter(|glob| !known().any(|name| glob.is_match(name))) {
            let names = known().filter(|name| !name.starts_with("mcp__"));
            let names = names.take(code::NAMES.len() + skills::NAMES.len()).collect::<Vec<_>>().join(", ");
            offer.warnings.push(format!(
                "`{}` in [tools] allow matches no tool; the names are {names} and mcp__SERVER__TOOL",
                glob.glob()
            ));
        }
    }
}

#[async_trait]
impl ToolSource for Toolbox {
    async fn offer(&self, scope: &Scope) -> Result<Offer, Error> {
        let mut offer = Offer::default();
        let sandbox = self.offer_code(scope, &mut offer).await?;
        let wants =
            |test: fn(&str) -> bool| scope.enabled.as_ref().is_none_or(|it| it.iter().any(|name| test(name)));
        self.skills.offer(sandbox, wants(|name| skills::NAMES.contains(&name)), &mut offer).await;
        self.mcp.offer(wants(|name| name.starts_with("mcp__")), &mut offer).await;
        self.warn_of_idle_patterns(&mut offer);
        offer.tools.retain(|tool| self.allows(&tool.spec().name));
        Ok(offer)
    }
}

fn matcher(pattern: &str) -> Result<GlobMatcher, Error> {
    Glob::new(pattern).map(|glob| glob.compile_matcher()).map_err(|error| {
        let message = format!("`{pattern}` in [tools] allow is not a name or a glob: {}", error.kind());
        Error::new(ErrorKind::InvalidRequest, message)
            .hint("write a name such as `python`, or `mcp__notes__*`")
    })
}
