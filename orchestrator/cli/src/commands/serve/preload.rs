//! The models that are loaded unasked: those on the command line, and those with `preload`.

use std::time::Duration;

use anyhow::Result;
use drover_fleet::{Fleet, PullOptions};
use futures::TryStreamExt;

use crate::commands::pull::Bar;
use crate::config::{Config, Paths};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Preload {
    named: Vec<String>,
    configured: Vec<String>,
}

impl Preload {
    pub fn new(typed: &[String], config: &Config) -> Result<Self> {
        let here = Paths::here()?;
        let name = |typed: &String| {
            if config.models.contains_key(typed) { Ok(typed.clone()) } else { here.model(typed) }
        };
        Ok(Self { named: typed.iter().map(name).collect::<Result<_>>()?, configured: Vec::new() })
    }

    /// Takes up the config's models, and gives it a default if it has none.
    pub fn follow(&mut self, config: &mut Config) {
        let marked = config.models.iter().filter(|(_, model)| model.preload);
        self.configured = marked.map(|(name, _)| name.clone()).collect();
        config.default_model = config.default_model.take().or_else(|| self.named.first().cloned());
    }

    /// Fails only for a model from the command line. One from the config is not worth the others' service.
    /// While none has loaded it keeps trying, as the network may come up late, and a router must not send traffic.
    pub fn run(&self, fleet: Fleet) -> impl Future<Output = Result<()>> + use<> {
        let Self { named, configured } = self.clone();
        async move {
            for model in &named {
                load(&fleet, model).await?;
            }
            let mut pause = FIRST_PAUSE;
            loop {
                let mut can_answer = !named.is_empty() || configured.is_empty();
                for model in &configured {
                    match load(&fleet, model).await {
                        Ok(()) => can_answer = true,
                        Err(error) => tracing::error!(model, "cannot preload: {error}"),
                    }
                }
                if can_answer {
                    return Ok(());
                }
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}

async fn load(fleet: &Fleet, model: &str) -> Result<()> {
    let mut bar = Bar::new(model);
    let mut progress = fleet.pull(model.to_owned(), PullOptions::default());
    while let Some(progress) = progress.try_next().await? {
        bar.show(progress.completed_bytes, progress.total_bytes, progress.done.is_some());
    }
    fleet.load(model, true).await?;
    Ok(())
}
