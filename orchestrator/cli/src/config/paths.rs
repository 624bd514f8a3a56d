//! Making the paths that people type absolute.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub struct Paths {
    base: PathBuf,
}

impl Paths {
    /// For the command line.
    pub fn here() -> Result<Self> {
        Ok(Self {
            base: std::env::current_dir().context("the current folder is gone\nhint: change to another")?,
        })
    }

    /// For a config file, so that it means the same from wherever Drover starts.
    pub fn beside(file: &Path) -> Self {
        Self { base: file.parent().unwrap_or(file).to_owned() }
    }

    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let joined = match path.strip_prefix("~") {
            // Without HOME, as in a boot script, this asks the account database.
            Ok(rest) => std::env::home_dir()
                .with_context(|| format!("there is no home folder for {}\nhint: set HOME", path.display()))?
                .join(rest),
            Err(_) => self.base.join(path),
        };
        Ok(joined.components().collect())
    }

    pub fn existing(&self, text: &str) -> Option<PathBuf> {
        self.resolve(Path::new(text)).ok().filter(|path| !text.is_empty() && path.exists())
    }

    /// A model's name as it is, or its absolute path if it is one.
    pub fn model(&self, text: &str) -> Result<String> {
        let spelled_as_path =
            text.starts_with(['.', '/', '~']) || (text.ends_with(".gguf") && !text.contains(':'));
        if spelled_as_path || self.existing(text).is_some() {
            return Ok(self.resolve(Path::new(text))?.to_string_lossy().into_owned());
        }
        Ok(text.to_owned())
    }
}
