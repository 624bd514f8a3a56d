//! An image's tokens take steps of their own, since engines take embeddings, and masks that look ahead, only that way.

use super::{Running, Scheduler, Speculation};
use crate::engine::Engine;

impl<E: Engine> Scheduler<E> {
    /// The request whose image this step is for. Such steps take turns with those of text, so that answers go on.
    pub(super) fn next_viewer(&self) -> Option<u64> {
        if self.batch.image.is_some() && self.running.iter().any(Running::takes_text) {
            return None;
        }
        self.running.iter().find(|job| job.restore.is_none() && !job.takes_text()).map(|job| job.id)
    }

    /// Leaves the batch empty if the request has been preempted, or its image cannot be encoded.
    pub(super) fn fill_with_image(&mut self, id: u64, allowance: usize) {
        self.batch.clear();
        for job in &mut self.running {
            (job.share, job.speculation) = (0, Speculation::default());
        }
        let Some(job) = self.running.iter_mut().find(|job| job.id == id) else { return };
        let images = &mut job.generation.images;
        let Some((span, encodings)) = images.at(job.computed).zip(self.encodings.as_mut()) else { return };
        let most = if span.tile.is_bidirectional {
            usize::MAX
        } else {
            allowance.clamp(1, self.limits.batch_tokens)
        };
        let len = most.min(span.end() - job.computed);
        match encodings.rows(images, span, (job.computed, len), |pixels| self.cache.encode(pixels)) {
            Ok(rows) => {
                job.share = len;
                let tokens = &job.generation.tokens()[job.computed..][..len];
                self.batch.push(job.seq, job.computed, tokens, usize::from(job.draws()));
                self.batch.image = Some(rows);
            }
            Err(error) => job.generation.fail(format!("an image could not be encoded: {error}")),
        }
    }
}
