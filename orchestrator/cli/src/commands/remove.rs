//! `drover rm`.

use anyhow::{Result, ensure};
use drover_proto::v1::{RemoveRequest, RemoveResponse};
use indicatif::DecimalBytes;

use crate::args::Remove;
use crate::client::{Client, Refusal};
use crate::input::Input;
use crate::terminal;

pub async fn remove(client: &Client, args: &Remove) -> Result<()> {
    let mut input = Input::new();
    for typed in &args.models {
        let model = client.model_name(typed).await?;
        if !args.yes {
            let planned = call(client, &model, true).await?;
            let question = format!("Delete {} ({})?", planned.model, DecimalBytes(planned.freed_bytes));
            ensure!(
                input.confirm(&terminal::plain(&question), false).await?,
                "{} was not deleted\nhint: answer y, or give --yes",
                planned.model
            );
        }
        let done = call(client, &model, false).await?;
        terminal::notice(format!("Deleted {}, which freed {}.", done.model, DecimalBytes(done.freed_bytes)));
    }
    Ok(())
}

async fn call(client: &Client, model: &str, dry_run: bool) -> Result<RemoveResponse> {
    Ok(client
        .models()
        .remove(RemoveRequest { model: model.into(), dry_run })
        .await
        .map_err(Refusal)?
        .into_inner())
}
