//! Saves the files that tools make, in a folder of their own so that none of the person's is overwritten.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use drover_proto::v1::{File, FileRequest};

use crate::client::{Client, Refusal};

pub struct Saver {
    parent: PathBuf,
    /// Made with the first file.
    folder: Option<PathBuf>,
    /// A file is still only in the service.
    pub has_failed: bool,
}

impl Saver {
    pub fn new(parent: &Path) -> Self {
        Self { parent: parent.into(), folder: None, has_failed: false }
    }

    /// A later version of a file takes the earlier one's place.
    pub async fn save(&mut self, client: &Client, file: &File) -> Result<PathBuf> {
        self.try_save(client, file).await.inspect_err(|_| self.has_failed = true)
    }

    async fn try_save(&mut self, client: &Client, file: &File) -> Result<PathBuf> {
        let name = Path::new(&file.name);
        ensure!(
            name.components().all(|part| matches!(part, Component::Normal(_))),
            "that is not a file's name"
        );
        let request = FileRequest { id: file.id.clone() };
        let mut chunks = client.files().download(request).await.map_err(Refusal)?.into_inner();
        let unwritable = |error| {
            anyhow!("{error}\nhint: name another folder with --save-to; the file's id is {}", file.id)
        };
        let path = self.folder().map_err(unwritable)?.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(unwritable)?;
        let mut copy = fs::File::create(&path).map_err(unwritable)?;
        while let Some(chunk) = chunks.message().await.map_err(Refusal)? {
            copy.write_all(&chunk.content).map_err(unwritable)?;
        }
        Ok(path)
    }

    fn folder(&mut self) -> std::io::Result<PathBuf> {
        let (time, mut suffix) = (jiff::Zoned::now().strftime("%F-%H%M%S").to_string(), String::new());
        while self.folder.is_none() {
            fs::create_dir_all(&self.parent)?;
            let folder = self.parent.join(format!("{time}{suffix}"));
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => suffix.push('+'),
                made => self.folder = Some(made.map(|()| folder)?),
            }
        }
        Ok(self.folder.clone().unwrap_or_default())
    }
}
