//! Holds a scratch or session folder to `[tools] max_folder_size`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drover_chat::units::show_size;
use walkdir::{DirEntry, WalkDir};

use super::copies::COPIES;

const MIN_PAUSE: Duration = Duration::from_millis(500);
/// What an empty file counts for, so that the limit bounds the number of files too.
const MIN_ENTRY_BYTES: u64 = 512;

pub struct Quota {
    pub folder: PathBuf,
    pub limit: u64,
}

impl Quota {
    pub async fn used(&self) -> u64 {
        let folder = self.folder.clone();
        tokio::task::spawn_blocking(move || size_of(&folder)).await.unwrap_or_default()
    }

    pub fn problem(&self) -> String {
        let limit = show_size(self.limit);
        format!(
            "the work folder holds more than {limit} ([tools] max_folder_size); delete files to make room"
        )
    }

    /// Returns once the folder is past the limit, and larger than it was at `start`.
    pub async fn exceeded(&self, start: u64) {
        let mut pause = MIN_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            if self.used().await > self.limit.max(start) {
                return;
            }
            // A folder of many files is not worth more than a tenth of a core.
            pause = MIN_PAUSE.max(began.elapsed() * 10);
        }
    }
}

/// Without the copies of files, which no tool can delete.
pub fn size_of(folder: &Path) -> u64 {
    let counts = |entry: &DirEntry| entry.depth() != 1 || entry.file_name() != COPIES;
    let entries =
        WalkDir::new(folder).into_iter().filter_entry(counts).filter_map(|entry| entry.ok()?.metadata().ok());
    entries.fold(0, |sum, entry| sum.saturating_add((entry.blocks() * 512).max(MIN_ENTRY_BYTES)))
}
