//! What a model can do, as far as its files tell without a worker.

use std::collections::HashMap;

use drover_chat::{Template, TemplateSource};
use drover_shared::folder::Chat;
use drover_shared::{Format, ModelFiles, Task, gguf};

use crate::config::ModelConfig;
use crate::spec::read_template_file;

/// Reads the disk.
pub(super) fn of(files: &ModelFiles, config: &ModelConfig, template: Option<&Template>) -> Vec<&'static str> {
    match files.task {
        Task::Embed => vec!["embedding"],
        Task::Rerank => vec!["reranking"],
        Task::Generate => {
            let all = [
                ("completion", true),
                ("chat", template.is_some()),
                ("tools", template.is_some()),
                ("reasoning", template.is_some_and(Template::reasons)),
                (
                    "vision",
                    config.projector_for(files).is_some() || files.has_tower && config.vision != Some(false),
                ),
            ];
            all.into_iter().filter_map(|(name, has)| has.then_some(name)).collect()
        }
    }
}

/// A chat model's usable template, and its source. Reads the disk.
pub(super) fn template(files: &ModelFiles, config: &ModelConfig) -> Option<(Template, String)> {
    let templates = files.task.generates().then(|| templates(files, config))??;
    let text = templates.get("default").cloned().unwrap_or_default();
    let source = TemplateSource { templates, tool_format: config.tool_format, ..TemplateSource::default() };
    Some((Template::new(source).ok()?, text))
}

/// The config's, or else an adapter's, or else the model's.
fn templates(files: &ModelFiles, config: &ModelConfig) -> Option<HashMap<String, String>> {
    let sources = [files.path.as_path()].into_iter().chain(config.adapter.as_deref());
    match config.chat_template.as_deref() {
        Some(path) => Some([("default".into(), read_template_file(path).ok()?)].into()),
        None if files.format == Format::Gguf => sources.map(gguf::chat_templates).rfind(|it| !it.is_empty()),
        None => Some(Chat::read(sources).ok()?.templates.into_iter().collect()),
    }
}
