//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand};

/// Runs local and remote models behind one tool loop.
#[derive(Debug, Parser)]
#[command(name = "drover", version, after_help = AFTER_HELP)]
pub struct Args {
    /// The config file [default: ~/.config/drover/config.toml]
    #[arg(long, global = true, env = "DROVER_CONFIG", value_name = "FILE")]
    config: Option<OsString>,
    #[command(subcommand)]
    pub command: Command,
}

impl Args {
    /// An empty variable counts as unset.
    pub fn config(&self) -> Option<PathBuf> {
        self.config.as_ref().filter(|path| !path.is_empty()).map(PathBuf::from)
    }
}

const AFTER_HELP: &str = "\
A MODEL is a configured name, a path, provider/model, or owner/repo[:QUANT] on Hugging Face.
DROVER_ADDR and DROVER_API_KEY name another service and its key. DROVER_LOG=debug logs more.";

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Get one answer, or chat
    Run(Run),
    /// List the stored runs, newest first
    Runs(Runs),
    /// Show a stored run from its start, and follow it to its end
    Attach(Attach),
    /// Stop a stored run
    Cancel {
        /// As `drover runs` shows it
        id: String,
    },
    /// Serve the OpenAI, Anthropic, Ollama and gRPC APIs
    Serve(Serve),
    /// Start a coding agent against the running service
    Launch(Launch),
    /// Download a model from Hugging Face, or update it
    Pull(Model),
    /// Delete a downloaded model's files
    Rm(Remove),
    /// List the configured and downloaded models
    #[command(alias = "list")]
    Ls(Listing),
    /// Show what a model is and can do, and where it would be loaded
    Show(Show),
    /// List the workers that are running
    Ps(Listing),
    /// Load a model into the running service, downloading it if need be
    Load(Model),
    /// Stop a model's workers once their turns have ended
    #[command(alias = "stop")]
    Unload(Model),
    /// List what the tool loop can call
    Tools(Listing),
    /// List the skills that were found
    Skills(Listing),
    /// Check the config, the workers, the hardware and the sandbox
    Doctor,
    /// Run the service under systemd or launchd
    Service(Service),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, clap::Args)]
pub struct Run {
    /// [default: the config's `default_model`]
    #[arg(short, long)]
    pub model: Option<String>,
    /// The tools that the model may call, or `all`; `drover tools` lists them
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub tools: Option<Vec<String>>,
    /// Let the code tools work in this folder, and not in a scratch one
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Let them read that folder, but change nothing in it
    #[arg(long)]
    pub read_only: bool,
    /// Leave it to the service, and print an id for `drover attach`
    #[arg(long, requires = "prompt")]
    pub background: bool,
    /// Do not prompt a model again when it announces a call and makes none
    #[arg(long)]
    pub no_nudge: bool,
    /// Zero always picks the likeliest token
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    pub temperature: Option<f32>,
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The most tokens of an answer
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<u32>,
    /// A system prompt
    #[arg(long, value_name = "TEXT")]
    pub system: Option<String>,
    /// Show the model this image with the first prompt; repeat it for several
    #[arg(long, value_name = "FILE")]
    pub image: Vec<PathBuf>,
    #[command(flatten)]
    pub view: View,
    /// What to ask; `-` reads it from standard input. Without it, a chat starts.
    /// If there is no default model, a model's name opens a chat with that model
    pub prompt: Option<String>,
    /// With this, the first word is the model, as in `drover run MODEL PROMPT`
    #[arg(conflicts_with = "model", hide = true)]
    pub after_model: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct View {
    /// Allow every call without asking
    #[arg(short, long)]
    pub yes: bool,
    /// The files that tools make go into a new folder in this one
    #[arg(long, value_name = "DIR", default_value = "drover-files")]
    pub save_to: PathBuf,
    /// Show the tokens a second and the timings after each answer
    #[arg(short, long)]
    pub verbose: bool,
    /// Print each event as a line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, clap::Args)]
pub struct Runs {
    /// The most to list
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub limit: u32,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, clap::Args)]
pub struct Attach {
    /// As `drover runs` shows it
    pub id: String,
    #[command(flatten)]
    pub view: View,
}

#[derive(Debug, clap::Args)]
pub struct Serve {
    /// Models to download and load at once. The first is the default, unless the config has one
    #[arg(value_name = "MODEL")]
    pub models: Vec<String>,
    /// [default: 127.0.0.1:7430]
    #[arg(long, value_name = "ADDR")]
    pub http: Option<String>,
    /// [default: 127.0.0.1:7431]
    #[arg(long, value_name = "ADDR")]
    pub grpc: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Launch {
    pub agent: Agent,
    /// [default: the service's `default_model`]
    #[arg(short, long)]
    pub model: Option<String>,
    /// Passed on to the agent
    #[arg(last = true)]
    pub arguments: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Agent {
    /// Claude Code
    Claude,
    /// OpenAI's Codex
    Codex,
}

#[derive(Debug, clap::Args)]
pub struct Service {
    /// Your own service, and not the system's
    #[arg(long, global = true)]
    pub user: bool,
    #[command(subcommand)]
    pub action: ServiceAction,
}

#[derive(Debug, Subcommand)]
pub enum ServiceAction {
    /// Install the service and start it
    Install(Install),
    /// Stop the service and remove it. Its models and config stay
    Uninstall,
    /// Show whether the service runs
    Status,
    /// Print where this account's service would look for its files
    #[command(hide = true)]
    Locate,
}

#[derive(Debug, clap::Args)]
pub struct Install {
    /// Run as this account, with its config and models [default: a new one, `drover`]
    #[arg(long, value_name = "ACCOUNT")]
    pub run_as: Option<String>,
    /// Only show the unit
    #[arg(long)]
    pub print: bool,
    /// What --print writes for [default: this system's]
    #[arg(long, requires = "print")]
    pub manager: Option<ManagerKind>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum ManagerKind {
    Systemd,
    Launchd,
}

#[derive(Debug, clap::Args)]
pub struct Model {
    pub model: String,
}

#[derive(Debug, clap::Args)]
pub struct Remove {
    #[arg(required = true, value_name = "MODEL")]
    pub models: Vec<String>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Debug, clap::Args)]
pub struct Show {
    pub model: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, clap::Args)]
pub struct Listing {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
