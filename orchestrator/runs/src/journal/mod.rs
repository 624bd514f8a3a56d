//! The journal: one SQLite database, on a thread of its own.
//!
//! Writes that arrive together share a transaction, and so one sync of the disk.

mod file;
pub(crate) mod tables;

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use drover_chat::Error;
use rusqlite::Connection;
use tokio::sync::oneshot;

use self::file::Database;

/// The longest that streamed tokens wait for others to share their transaction.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Journal(mpsc::Sender<Job>);

#[derive(Clone, Copy)]
pub(crate) struct Needs {
    /// It must survive a power cut, and not only the process's death.
    pub sync: bool,
    /// Something waits for it.
    pub hurry: bool,
}

enum Job {
    Call(Box<dyn FnOnce(&mut Database) + Send>),
    Write(Write),
}

type Change = dyn Fn(&Connection) -> rusqlite::Result<()> + Send;

struct Write {
    needs: Needs,
    change: Box<Change>,
    done: oneshot::Sender<Result<(), Error>>,
}

impl Journal {
    /// The database is opened on first use, and again after any failure to. Without a `folder` every use fails.
    pub fn new(folder: Option<PathBuf>) -> Self {
        let (jobs, received) = mpsc::channel();
        std::thread::spawn(move || serve(&mut Database::new(folder), &received));
        Self(jobs)
    }

    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(Job::Call(Box::new(|database| drop(done.send(database.with(work))))));
        result.await.unwrap_or_else(|_| Err(Error::stopping()))
    }

    /// Queues the change at once. It is made whole or not at all.
    pub fn write<F>(&self, needs: Needs, change: F) -> impl Future<Output = Result<(), Error>> + use<F>
    where
        F: Fn(&Connection) -> rusqlite::Result<()> + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(Job::Write(Write { needs, change: Box::new(change), done }));
        async { result.await.unwrap_or_else(|_| Err(Error::stopping())) }
    }
}

fn serve(database: &mut Database, jobs: &Receiver<Job>) {
    while let Ok(first) = jobs.recv() {
        let (mut writes, mut due, mut next) = (Vec::new(), Instant::now() + TICK, Some(first));
        while let Some(job) = next {
            match job {
                Job::Call(call) => call(database),
                Job::Write(write) => {
                    due = if write.needs.hurry { due.min(Instant::now()) } else { due };
                    writes.push(write);
                }
            }
            // Reads must not put a commit off for ever.
            let is_overdue = Instant::now() > due + TICK;
            let wait = due.saturating_duration_since(Instant::now());
            next = (!writes.is_empty() && !is_overdue).then(|| jobs.recv_timeout(wait).ok()).flatten();
        }
        let together = if writes.is_empty() { Ok(()) } else { database.with(|db| commit(db, &writes)) };
        for write in writes {
            // One that is too large for the disk must not fail the others.
            let result =
                together.clone().or_else(|_| database.with(|db| commit(db, std::slice::from_ref(&write))));
            let _ = write.done.send(result);
        }
    }
}

fn commit(db: &Connection, writes: &[Write]) -> rusqlite::Result<()> {
    let sync = writes.iter().any(|write| write.needs.sync);
    db.pragma_update(None, "synchronous", if sync { "FULL" } else { "NORMAL" })?;
    let transaction = db.unchecked_transaction()?;
    writes.iter().try_for_each(|write| (write.change)(db))?;
    transaction.commit()
}
