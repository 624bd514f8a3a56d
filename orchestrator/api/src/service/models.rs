//! Changing the models, for every front end.

use drover_chat::{Error, ErrorKind, KeepAlive};
use drover_fleet::{Fleet, PullOptions, PullProgress, WorkerInfo};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::Service;
use crate::admission::{Meter, Permit};

pub(crate) type Pull = BoxStream<'static, Result<PullProgress, Error>>;

impl Service {
    pub(crate) fn pull(&self, permit: &Permit, model: String, options: PullOptions) -> Result<Pull, Error> {
        let (mut pull, lifecycle) = (self.as_admin(permit)?.pull(model, options), self.0.lifecycle.clone());
        Ok(Box::pin(async_stream::try_stream! {
            while let Some(progress) = lifecycle.unless_cut_off(pull.try_next()).await? {
                yield progress;
            }
        }))
    }

    /// Gives the name that requests should use, and the model's workers.
    pub(crate) async fn load(
        &self,
        permit: &Permit,
        model: &str,
    ) -> Result<(String, Vec<WorkerInfo>), Error> {
        let fleet = self.as_admin(permit)?;
        let model = self.0.lifecycle.unless_cut_off(fleet.load(model, false)).await?;
        let workers = fleet.workers().await.into_iter().filter(|worker| worker.model == model).collect();
        Ok((model, workers))
    }

    /// Any key may do this, since its request would load the model too.
    pub(crate) async fn warm(
        &self,
        permit: &Permit,
        model: &str,
        keep_alive: Option<KeepAlive>,
    ) -> Result<(), Error> {
        let (_meter, fleet) = (Meter::start(permit)?, self.fleet());
        if fleet.model(model, &[]).await?.is_none() {
            return Ok(());
        }
        self.0.lifecycle.unless_cut_off(fleet.warm(model, permit.caller(), keep_alive)).await
    }

    /// Gives the number of workers that it stopped.
    pub(crate) async fn unload(&self, permit: &Permit, model: &str) -> Result<usize, Error> {
        self.as_admin(permit)?.unload(model).await
    }

    pub(crate) async fn remove(
        &self,
        permit: &Permit,
        model: &str,
        dry_run: bool,
    ) -> Result<(String, u64), Error> {
        self.as_admin(permit)?.remove(model, dry_run).await
    }

    fn as_admin(&self, permit: &Permit) -> Result<Fleet, Error> {
        if permit.access().admin {
            return Ok(self.fleet());
        }
        Err(Error::new(ErrorKind::PermissionDenied, "this key may not pull, load, unload or remove models")
            .hint("use one of the config's `admin_keys`"))
    }
}
