//! Stored runs. A run belongs to [`Runs`], which numbers its events and journals them. Connections only subscribe.
//!
//! A background run's events are shown only once they are on disk, together with what the loop needs to go on from
//! there. So after any stop it resumes exactly where its clients are. A stored foreground run dies with its
//! connection, and so its events need not wait for the disk.
#![forbid(unsafe_code)]

mod journal;
mod live;
mod recorder;
mod recovery;
mod run;
mod runs;
mod storage;

pub use live::{Numbered, Subscription};
pub use recovery::Parked;
pub use run::{Run, RunId, Status};
pub use runs::{MAX_LISTED, NewRun, Runs};
pub use storage::Settings;
