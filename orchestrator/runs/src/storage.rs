//! Holds stored runs to `run_retention` and `max_run_storage`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use drover_chat::units::show_size;
use drover_chat::{Error, ErrorKind};
use drover_tools::Files;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::journal::{Journal, Needs, tables};
use crate::live::Live;
use crate::run::{Run, RunId, now_ms};

/// For a background response that asked not to be stored, as on OpenAI.
const BRIEF_RETENTION: Duration = Duration::from_secs(600);
/// Runs that are deleted in one transaction.
const BATCH: u32 = 200;

#[derive(Clone)]
pub struct Settings {
    /// Zero stores nothing.
    pub retention: Duration,
    pub max_storage: u64,
    pub files: Files,
}

pub(crate) struct Storage {
    pub journal: Journal,
    pub settings: Mutex<Settings>,
    pub live: Mutex<HashMap<RunId, Arc<Live>>>,
    /// At least what is stored. Only a sweep lowers it.
    used: AtomicU64,
    sweeping: tokio::sync::Mutex<()>,
}

impl Storage {
    pub fn new(folder: Option<PathBuf>, settings: Settings) -> Self {
        let (live, used, sweeping) = Default::default();
        Self { journal: Journal::new(folder), settings: Mutex::new(settings), live, used, sweeping }
    }

    pub fn expiry(&self) -> tables::Expiry {
        let retention = self.settings.lock().retention;
        let before = |age: Duration| now_ms() as i64 - age.as_millis() as i64;
        (before(retention), before(retention.min(BRIEF_RETENTION)))
    }

    /// Runs `work` where it may wait on the disk.
    pub async fn files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> T + Send + 'static,
    ) -> Option<T> {
        let files = self.settings.lock().files.clone();
        tokio::task::spawn_blocking(move || work(&files)).await.ok()
    }

    /// Deletes older runs if `bytes` more would not fit.
    pub async fn make_room(&self, bytes: u64) -> Result<(), Error> {
        let limit = self.settings.lock().max_storage;
        if self.used.fetch_add(bytes, Ordering::Relaxed) + bytes <= limit {
            return Ok(());
        }
        // What could never fit must not cost other runs their place.
        if self.live_bytes() + bytes > limit {
            let message = format!("the runs that have not ended would take more than {}", show_size(limit));
            return Err(Error::new(ErrorKind::NoRoom, message).hint(
                "raise `[server] max_run_storage`, or send the request without storing it (`store: false`)",
            ));
        }
        self.shrink(bytes).await
    }

    /// For `bytes` that the journal has on its books already.
    pub async fn count_stored(&self, bytes: u64) -> Result<(), Error> {
        let limit = self.settings.lock().max_storage;
        if self.used.fetch_add(bytes, Ordering::Relaxed) + bytes <= limit {
            Ok(())
        } else {
            self.shrink(0).await
        }
    }

    /// Gives the sizes of an ended run's copies and of its work folder. What could never fit beside its `own` bytes
    /// goes now, the folder first, so that it costs neither the answer nor other runs their place.
    pub async fn keep_files(&self, run: &Run, own: u64) -> (u64, u64) {
        let (id, chain) = (run.id.clone(), run.chain.clone());
        let room = after_shrinking(self.settings.lock().max_storage).saturating_sub(own);
        let keep = move |files: &Files| {
            let (copies, folder) = files.sizes(id.digits(), chain.digits());
            if copies + folder <= room {
                return (copies, folder);
            }
            tracing::warn!(run = %id, "a run's files exceed `max_run_storage`, so not all of them are kept");
            files.remove_chain(chain.digits());
            if copies > room {
                files.remove_run(id.digits());
            }
            files.sizes(id.digits(), chain.digits())
        };
        self.files(keep).await.unwrap_or_default()
    }

    pub async fn sweep(&self) -> Result<(), Error> {
        loop {
            let expiry = self.expiry();
            match self.journal.call(move |db| tables::expired(db, expiry, BATCH)).await? {
                runs if runs.is_empty() => return self.shrink(0).await,
                runs => self.delete(runs).await?,
            }
        }
    }

    /// A folder that was in use when its run went, or whose journal was damaged, gets as long as a run would.
    pub async fn remove_orphans(&self) {
        let (journal, runtime, age) =
            (self.journal.clone(), Handle::current(), self.settings.lock().retention);
        let is_known = move |digits: &str| {
            let digits = digits.to_owned();
            runtime.block_on(journal.call(move |db| tables::is_known(db, &digits))).unwrap_or(true)
        };
        self.files(move |files| files.remove_orphans(age, is_known)).await;
    }

    pub async fn delete(&self, runs: Vec<Run>) -> Result<(), Error> {
        let doomed = runs.clone();
        let delete = move |db: &_| doomed.iter().try_for_each(|run| tables::delete(db, run));
        self.journal.write(Needs { sync: true, hurry: true }, delete).await?;
        let with_chains = |db: &_| {
            // Nothing is lost if this fails, as it may on a full disk.
            let _ = tables::tidy(db);
            runs.into_iter().map(|run| Ok((tables::is_known(db, run.chain.digits())?, run))).collect()
        };
        let runs: Vec<(bool, Run)> = self.journal.call(with_chains).await?;
        let remove = |files: &Files| {
            for (chain_goes_on, run) in runs {
                files.remove_run(run.id.digits());
                if !chain_goes_on {
                    files.remove_chain(run.chain.digits());
                }
            }
        };
        self.files(remove).await;
        Ok(())
    }

    async fn shrink(&self, coming: u64) -> Result<(), Error> {
        let (_sweeping, limit) = (self.sweeping.lock().await, self.settings.lock().max_storage);
        let mut target = limit;
        loop {
            let used = self.journal.call(tables::total_bytes).await? + self.live_bytes() + coming;
            self.used.store(used, Ordering::Relaxed);
            if used <= target {
                return Ok(());
            }
            target = after_shrinking(limit);
            let (mut runs, mut freed) = (Vec::new(), 0);
            for (run, bytes) in self.journal.call(|db| tables::oldest(db, BATCH)).await? {
                runs.extend((used - target > freed).then_some(run));
                freed += bytes;
            }
            if runs.is_empty() {
                return Ok(());
            }
            self.delete(runs).await?;
        }
    }

    fn live_bytes(&self) -> u64 {
        self.live.lock().values().map(|live| live.bytes.load(Ordering::Relaxed)).sum()
    }
}

/// A tenth below the limit, so that the next run need not shrink the store again.
fn after_shrinking(limit: u64) -> u64 {
    limit - limit / 10
}
