//! One file for each kind of command.

mod doctor;
mod launch;
mod list;
mod load;
mod pull;
mod remove;
mod run;
mod runs;
mod serve;
mod service;
mod show;
mod tools;

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use clap::CommandFactory;

use crate::args::{Args, Command};
use crate::client::Client;
use crate::config::Config;
use crate::signals::Signals;

pub async fn dispatch(command: Command, file: Option<&Path>) -> Result<()> {
    let is_service = matches!(command, Command::Serve(_));
    let config =
        || Config::load(file).inspect(|config| crate::log::start(is_service, config.server.log_format));
    // A private orchestrator need not start MCP servers for a command that cannot use them.
    let without_servers = || config().map(|config| Config { mcp: Default::default(), ..config });
    match command {
        Command::Doctor => doctor::doctor(config()).await,
        Command::Run(args) => run::run(args, config()?).await,
        Command::Runs(args) => runs::list(&config()?, &args).await,
        Command::Attach(args) => run::attach(&config()?, &args).await,
        Command::Cancel { id } => runs::cancel(&config()?, id).await,
        Command::Serve(args) => serve::serve(args, config()?, file).await,
        Command::Launch(args) => launch::launch(&config()?, &args).await,
        Command::Pull(args) => {
            with_client(without_servers()?, async |c| pull::pull(c, &args.model).await).await
        }
        Command::Ls(args) => with_client(without_servers()?, async |c| list::ls(c, args.json).await).await,
        Command::Rm(args) => with_client(without_servers()?, async |c| remove::remove(c, &args).await).await,
        Command::Show(args) => with_client(without_servers()?, async |c| show::show(c, &args).await).await,
        Command::Ps(args) => list::ps(&config()?, args.json).await,
        Command::Load(args) => load::load(&config()?, &args.model).await,
        Command::Unload(args) => load::unload(&config()?, &args.model).await,
        Command::Tools(args) => with_client(config()?, async |c| tools::tools(c, args.json).await).await,
        Command::Skills(args) => {
            with_client(without_servers()?, async |c| tools::skills(c, args.json).await).await
        }
        Command::Service(args) => service::service(args, file),
        Command::Completions { shell } => {
            // Writing straight to a closed pipe would panic.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "drover", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

/// However the command ends, a private orchestrator leaves nothing behind.
async fn with_client(config: Config, command: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
    let mut signals = Signals::catch()?;
    let client = signals.guard(Client::connect_or_start(config)).await?;
    let result = signals.guard(command(&client)).await;
    client.close().await;
    result
}
