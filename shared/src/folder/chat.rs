use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::{FileError, read};

/// What rendering a conversation needs from a model's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chat {
    /// Jinja sources by name: `default`, and sometimes `tool_use`.
    pub templates: BTreeMap<String, String>,
    /// Spellings by template variable, such as `eos_token`.
    pub special_tokens: BTreeMap<String, String>,
}

impl Chat {
    /// Reads a model's folder and then any adapter's. An adapter with a template replaces all of the
    /// model's, since it was trained on no other.
    pub fn read<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Result<Self, FileError> {
        let mut chat = Self::default();
        for folder in folders {
            let json = |name| Ok::<_, FileError>(read::json(&folder.join(name))?.unwrap_or_default());
            let tokenizer = json("tokenizer_config.json")?;
            chat.special_tokens.extend(special_tokens(&json("special_tokens_map.json")?));
            chat.special_tokens.extend(special_tokens(&tokenizer));

            // From the oldest place to the newest, which wins.
            let mut templates = embedded_templates(&json("chat_template.json")?);
            templates.extend(embedded_templates(&tokenizer));
            templates.extend(template_files(folder)?);
            if !templates.is_empty() {
                chat.templates = templates;
            }
        }
        Ok(chat)
    }
}

fn special_tokens(config: &Value) -> impl Iterator<Item = (String, String)> {
    let entries = config.as_object().into_iter().flatten();
    entries.filter(|(key, _)| key.ends_with("_token")).filter_map(|(key, token)| {
        let spelling = token.as_str().or(token["content"].as_str())?;
        Some((key.clone(), spelling.to_owned()))
    })
}

fn embedded_templates(config: &Value) -> BTreeMap<String, String> {
    let entry = |name: Option<&str>, source: &Value| Some((name?.to_owned(), source.as_str()?.to_owned()));
    match &config["chat_template"] {
        Value::Array(list) => {
            list.iter().filter_map(|it| entry(it["name"].as_str(), &it["template"])).collect()
        }
        Value::Object(map) => map.iter().filter_map(|(name, source)| entry(Some(name), source)).collect(),
        source => entry(Some("default"), source).into_iter().collect(),
    }
}

fn template_files(folder: &Path) -> Result<BTreeMap<String, String>, FileError> {
    let mut paths = vec![("default".to_owned(), folder.join("chat_template.jinja"))];
    let more = folder.join("additional_chat_templates");
    for file in read::names(&more).unwrap_or_default() {
        paths.extend(file.strip_suffix(".jinja").map(|name| (name.to_owned(), more.join(&file))));
    }
    let mut templates = BTreeMap::new();
    for (name, path) in paths {
        templates.extend(read::text(&path)?.map(|source| (name, source)));
    }
    Ok(templates)
}
