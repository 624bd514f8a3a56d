//! What the orchestrator and a launcher say to each other: one line of JSON each way.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Exit, Program};

/// The first argument of a launcher. The second is the descriptor of its socket.
pub const LAUNCHER_FLAG: &str = "--as-launcher";

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub program: Program,
    pub confinement: Option<Confinement>,
    /// The time between asking the program to stop and killing it.
    pub grace: Duration,
}

pub type Environment = BTreeMap<String, String>;

/// What a command may reach besides the system's folders. No path here holds a symlink.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Left out of any readable folder that contains them.
    pub hidden: Vec<PathBuf>,
    pub network: bool,
    pub max_file_bytes: u64,
    pub max_landlock_abi: Option<i32>,
}

/// Sent once every process is dead. An error means that the program never started.
pub type Outcome = Result<Exit, String>;
