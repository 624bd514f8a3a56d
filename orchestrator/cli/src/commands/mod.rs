//! One file for each kind of command.

mod doctor;
mod list;
mod load;
mod pull;
mod run;
mod serve;
mod tools;

use anyhow::Result;

use crate::args::Command;
use crate::client::Client;
use crate::config::Config;
use crate::signals::Signals;

pub async fn dispatch(command: Command, config: Config) -> Result<()> {
    match command {
        Command::Doctor => doctor::doctor(config).await,
        Command::Run(args) => run::run(args, config).await,
        Command::Serve(args) => serve::serve(args, config).await,
        Command::Pull(args) => {
            with_client(without_servers(config), async |c| pull::pull(c, &args.model).await).await
        }
        Command::Ls(args) => {
            with_client(without_servers(config), async |c| list::ls(c, args.json).await).await
        }
        Command::Ps(args) => list::ps(&config, args.json).await,
        Command::Load(args) => load::load(&config, &args.model).await,
        Command::Unload(args) => load::unload(&config, &args.model).await,
        Command::Tools(args) => with_client(config, async |c| tools::tools(c, args.json).await).await,
        Command::Skills(args) => {
            with_client(without_servers(config), async |c| tools::skills(c, args.json).await).await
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

/// A private orchestrator need not start MCP servers for a command that cannot use them.
fn without_servers(mut config: Config) -> Config {
    config.mcp.clear();
    config
}
