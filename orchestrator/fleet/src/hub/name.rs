use std::fmt;

/// `owner/repo[:QUANT]`. Every part is safe in a URL and in a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HubName {
    repo: String,
    /// In upper case, since publishers write it either way.
    quant: Option<String>,
}

impl HubName {
    /// Also takes the prefix `hf:`, and a repository's address as copied from a browser.
    pub fn parse(text: &str) -> Option<Self> {
        let prefixes = ["hf:", "hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"];
        let explicit = prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
        let text = explicit.unwrap_or(text);
        let (repo, quant) = text.split_once(':').map_or((text, None), |(repo, quant)| (repo, Some(quant)));
        let (owner, name) = repo.split_once('/')?;

        // `models/small.gguf` is a mistyped path far more often than a repository.
        let is_file = [".gguf", ".safetensors"].iter().any(|extension| text.ends_with(extension));
        if is_file && explicit.is_none() && quant.is_none() {
            return None;
        }
        // The cache spells `/` as `--`.
        let valid = is_word(owner) && is_word(name) && !repo.contains("--") && !owner.ends_with('-');
        (valid && quant.is_none_or(is_word))
            .then(|| Self { repo: repo.to_owned(), quant: quant.map(str::to_ascii_uppercase) })
    }

    /// `owner/repo`.
    pub fn repo(&self) -> &str {
        &self.repo
    }

    pub fn quant(&self) -> Option<&str> {
        self.quant.as_deref()
    }

    /// A tag that could not be typed is left out.
    pub(super) fn with_quant(&self, quant: Option<&str>) -> Self {
        Self { repo: self.repo.clone(), quant: quant.filter(|tag| is_word(tag)).map(str::to_ascii_uppercase) }
    }
}

fn is_word(text: &str) -> bool {
    text.len() <= 128
        && text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && !text.contains("..")
}

impl fmt::Display for HubName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.quant {
            Some(quant) => write!(f, "{}:{quant}", self.repo),
            None => f.write_str(&self.repo),
        }
    }
}
