//! Agent Skills: instructions, resources and scripts that the model loads when it needs them.

mod catalog;
mod discover;
mod folder;
mod frontmatter;
mod memory;
mod script;
mod tools;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use drover_agent::{Offer, SkillCard};
use drover_sandbox::Sandbox;

use crate::SkillsConfig;
use crate::arguments::blocking;
use discover::Finder;
use folder::FolderSkill;
pub use memory::MemorySkill;
pub use tools::{NAMES, RUN_SCRIPT};

/// One place that skills come from.
pub struct SkillSource(Source);

enum Source {
    Folder(Finder),
    Memory(Vec<Arc<MemorySkill>>),
}

impl SkillSource {
    /// The skills in a folder, at any depth. It is searched again for each response.
    pub fn folder(path: impl Into<PathBuf>) -> Self {
        Self(Source::Folder(Finder::new(path.into())))
    }

    pub fn memory(skills: impl IntoIterator<Item = MemorySkill>) -> Self {
        Self(Source::Memory(skills.into_iter().map(Arc::new).collect()))
    }
}

#[derive(Clone)]
enum Skill {
    Folder(Arc<FolderSkill>),
    Memory(Arc<MemorySkill>),
}

#[derive(Clone)]
pub(crate) struct Skills {
    pub sources: Vec<Arc<SkillSource>>,
    max_catalog_bytes: usize,
    max_result_bytes: usize,
}

/// The skills that the model can reach, each from the last source that has its name.
#[derive(Default)]
struct Index {
    skills: BTreeMap<String, Skill>,
    warnings: Vec<String>,
}

impl Skills {
    pub fn new(config: &SkillsConfig, max_result_bytes: usize) -> Self {
        let sources = config.paths.iter().map(SkillSource::folder).map(Arc::new).collect();
        Self { sources, max_catalog_bytes: config.max_catalog_bytes, max_result_bytes }
    }

    /// Tools that are not `wanted` matter only by name, which saves the search.
    pub async fn offer(&self, sandbox: Option<Arc<dyn Sandbox>>, wanted: bool, offer: &mut Offer) {
        let mut index = if wanted { self.index().await } else { Index::default() };
        offer.skills = index.cards();
        offer.warnings.append(&mut index.warnings);
        offer.tools.extend(tools::all(self.clone(), index, &offer.skills, sandbox));
    }

    async fn index(&self) -> Index {
        let sources = self.sources.clone();
        let index = blocking(move || Ok(Index::of(&sources))).await;
        index.unwrap_or_else(|error| Index { warnings: vec![error], ..Index::default() })
    }
}

impl Index {
    fn of(sources: &[Arc<SkillSource>]) -> Self {
        let Self { mut skills, mut warnings } = Self::default();
        for source in sources {
            match &source.0 {
                Source::Folder(finder) => {
                    let found = finder.find(&mut warnings).into_iter();
                    skills.extend(found.map(|skill| (skill.name.clone(), Skill::Folder(skill))));
                }
                Source::Memory(found) => {
                    skills
                        .extend(found.iter().map(|skill| (skill.name.clone(), Skill::Memory(skill.clone()))));
                }
            }
        }
        // Only now, so that a hidden skill also hides the one that it overrides.
        skills.retain(|_, skill| !matches!(skill, Skill::Folder(skill) if skill.hidden));
        Self { skills, warnings }
    }

    fn cards(&self) -> Vec<SkillCard> {
        let card = |(name, skill): (&String, &Skill)| {
            let (description, location) = match skill {
                Skill::Folder(skill) => (&skill.description, skill.file.display().to_string()),
                Skill::Memory(skill) => (&skill.description, "memory".to_owned()),
            };
            SkillCard { name: name.clone(), description: description.clone(), location }
        };
        self.skills.iter().map(card).collect()
    }
}
