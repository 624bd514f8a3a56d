//! Where a response's tools work: a scratch folder, a session's, a stored run's, or the request's `workdir`.

mod copies;
mod files;
mod remove;
mod short_link;
mod size;
mod store;
mod watch;
mod workdir;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drover_agent::Scope;
use drover_chat::{Caller, Error, ErrorKind};
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::ToolsConfig;
use crate::arguments::blocking;
pub use copies::StoredFile;
pub use files::Files;
use size::Quota;
use store::{CHAIN, HeldFolder, RUN, SESSION, Store};
pub use watch::Watch;

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// How long shutting down waits for folders to go. A later sweep takes any that are left.
const CLOSE_TIME: Duration = Duration::from_secs(5);

pub struct Folders {
    store: Arc<Store>,
    /// `[tools] write`.
    roots: Arc<[PathBuf]>,
    /// Those, and `[tools] read`.
    readable_roots: Arc<[PathBuf]>,
    private: Arc<[PathBuf]>,
    max_size: u64,
    removals: TaskTracker,
    _sweeper: AbortOnDropHandle<()>,
}

impl Folders {
    pub fn new(state_dir: &Path, config: &ToolsConfig) -> Self {
        let store = Arc::new(Store::new(state_dir, config.session_idle));
        let period = config.session_idle.clamp(Duration::from_secs(1), SWEEP_PERIOD);
        let swept = store.clone();
        let sweeper = tokio::spawn(async move {
            loop {
                let store = swept.clone();
                let _ = tokio::task::spawn_blocking(move || store.sweep()).await;
                tokio::time::sleep(period).await;
            }
        });
        let (roots, removals) = (config.write.as_slice().into(), TaskTracker::new());
        Self {
            store,
            roots,
            readable_roots: [config.write.as_slice(), &config.read].concat().into(),
            private: config.private_paths(state_dir).into(),
            max_size: config.max_folder_size,
            removals,
            _sweeper: AbortOnDropHandle::new(sweeper),
        }
    }

    /// Checks the scope. No folder is made until a tool needs one.
    pub async fn workspace(&self, scope: &Scope) -> Result<Workspace, Error> {
        let session = scope.session_id.as_deref().filter(|id| !id.is_empty());
        let chain = || Some(format!("{CHAIN}{}", scope.storage.chain.as_ref()?));
        let kept = session.map(|id| session_name(&scope.caller, id)).or_else(chain);
        let pin = scope.storage.run.clone().filter(|_| scope.background && session.is_some());
        let roots = Arc::clone(if scope.read_only { &self.readable_roots } else { &self.roots });
        let (store, name) = (self.store.clone(), kept.clone());
        let workdir = scope.workdir.clone().filter(|path| !path.is_empty());
        let (private, is_written) = (self.private.clone(), !scope.read_only);
        let (workdir, folder) = tokio::task::spawn_blocking(move || {
            let workdir =
                workdir.map(|path| workdir::check(&path, &roots, &private, is_written)).transpose()?;
            // Any request keeps its session alive, even one that calls no tool.
            let mut folder = name.as_ref().and_then(|name| store.resume(name));
            if let Some(run) = pin {
                folder = folder.or_else(|| store.hold(name.as_deref()).ok());
                // Without a pin the run still works, unless it is parked for longer than the session lasts.
                let _ = folder.as_ref().map(|folder| store.pin(folder, &run));
            }
            Ok::<_, Error>((workdir, folder))
        })
        .await
        .map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))??;
        let (store, removals) = (self.store.clone(), self.removals.clone());
        let folder = OnceCell::new_with(folder);
        let read_only = scope.read_only && workdir.is_some();
        Ok(Workspace {
            store,
            removals,
            max_size: self.max_size,
            scope: scope.clone(),
            kept,
            workdir,
            read_only,
            folder,
        })
    }

    pub async fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for root in self.roots.iter() {
            if let Err(error) = tokio::fs::metadata(root).await {
                let root = root.display();
                warnings
                    .push(format!("{root} in [tools] write cannot be used: {error}; create it or remove it"));
            }
        }
        warnings
    }

    pub async fn close(&self) {
        self.removals.close();
        let _ = tokio::time::timeout(CLOSE_TIME, self.removals.wait()).await;
    }
}

/// One response's folders. Dropping it removes a scratch folder, and starts a session's idle time.
pub struct Workspace {
    store: Arc<Store>,
    removals: TaskTracker,
    max_size: u64,
    scope: Scope,
    /// The name of its folder, unless that is a scratch one.
    kept: Option<String>,
    workdir: Option<PathBuf>,
    read_only: bool,
    folder: OnceCell<HeldFolder>,
}

pub struct Paths {
    /// Real paths, without symlinks.
    pub work: PathBuf,
    pub temp: PathBuf,
    /// A link to `temp`.
    pub short_temp: PathBuf,
    /// Covers both, unless `work` is the user's own folder.
    pub quota: Quota,
}

impl Workspace {
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// The work folder, unless it has yet to be made.
    pub fn existing_work(&self) -> Option<PathBuf> {
        self.workdir.clone().or_else(|| self.folder.get().map(HeldFolder::work))
    }

    pub async fn paths(&self) -> Result<Paths, String> {
        let make = || {
            let (store, kept) = (self.store.clone(), self.kept.clone());
            blocking(move || {
                store.hold(kept.as_deref()).map_err(|error| {
                    let root = store.root().display();
                    format!("cannot make a work folder in {root}: {error}; check [server] state_dir")
                })
            })
        };
        let folder = self.folder.get_or_try_init(make).await?;
        let quota = Quota { folder: folder.path().to_owned(), limit: self.max_size };
        let work = self.workdir.clone().unwrap_or_else(|| folder.work());
        Ok(Paths { work, temp: folder.temp(), short_temp: folder.short_temp(), quota })
    }

    /// A stored run's, which may outlast the session.
    async fn folder_for_copies(&self) -> Result<PathBuf, String> {
        let own = self.paths().await?.quota.folder;
        let run = self.scope.storage.run.as_ref();
        Ok(run.map_or(own, |run| self.store.root().join(format!("{RUN}{run}"))))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if let (Some(folder), Ok(runtime)) = (self.folder.take(), tokio::runtime::Handle::try_current()) {
            self.removals.spawn_blocking_on(move || drop(folder), &runtime);
        }
    }
}

/// A digest, so that an id is never a path and one key cannot name another's session.
fn session_name(caller: &Caller, id: &str) -> String {
    let digest = Sha256::new().chain_update(Sha256::digest(&caller.0)).chain_update(id).finalize();
    format!("{SESSION}{}", hex::encode(&digest[..16]))
}
