//! `drover pull`, and the progress bar of every download.

use std::io::Write;

use anyhow::{Result, bail};
use drover_proto::v1::{PullProgress, PullRequest};
use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};

use crate::client::{Client, Refusal};
use crate::config::Paths;
use crate::terminal;

pub async fn pull(client: &Client, typed: &str) -> Result<()> {
    let name = client.model_name(typed).await?;
    if name.starts_with('/') && Paths::here()?.existing(&name).is_none() {
        bail!("{name} does not exist\nhint: name a model on Hugging Face as `owner/repo[:QUANT]`");
    }
    let pulled = fetch(client, PullRequest { model: name, refresh: true, dry_run: false }).await?;
    Ok(writeln!(std::io::stdout(), "{}", terminal::plain(&pulled.model))?)
}

/// Gives the last message, which holds the model's full name.
pub async fn fetch(client: &Client, request: PullRequest) -> Result<PullProgress> {
    let model = &request.model.clone();
    let mut stream = client.models().pull(request).await.map_err(Refusal)?.into_inner();
    let mut bar = Bar::new(model);
    while let Some(progress) = stream.message().await.map_err(Refusal)? {
        bar.show(progress.completed_bytes, progress.total_bytes, progress.done);
        if progress.done {
            return Ok(progress);
        }
    }
    bail!("the download of {model} ended early\nhint: pull again; what has arrived is kept")
}

/// Appears only if there is something to download.
pub struct Bar<'a> {
    model: &'a str,
    bar: Option<ProgressBar>,
}

impl<'a> Bar<'a> {
    pub fn new(model: &'a str) -> Self {
        Self { model, bar: None }
    }

    pub fn show(&mut self, completed: u64, total: u64, done: bool) {
        if done {
            return self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
        }
        let bar = self.bar.get_or_insert_with(|| {
            terminal::notice(format!("Downloading {} ({})", self.model, DecimalBytes(total)));
            let template =
                "{wide_bar} {decimal_bytes}/{decimal_total_bytes}  {decimal_bytes_per_sec}  {eta} left";
            let style =
                ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::new(total).with_style(style).with_position(completed);
            // What an earlier try fetched is no measure of speed.
            bar.reset_eta();
            bar
        });
        // A draft follows its model.
        bar.set_length(total);
        bar.set_position(completed);
    }
}
