//! Builds a step's grammar masks while the engine computes it. A mask can take a millisecond, and a GPU's step five.

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::Running;
use crate::engine::{EngineError, Mask};
use crate::service::STACK_BYTES;

const MAX_THREADS: usize = 16;

pub struct MaskBuilder {
    threads: usize,
    /// Started when two grammars first meet in a step.
    pool: Option<ThreadPool>,
}

impl MaskBuilder {
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.min(MAX_THREADS), pool: None }
    }

    /// The mask of each row of the batch, or nothing if no row has one.
    pub fn build<'a>(&mut self, running: &'a mut [Running]) -> Result<Vec<Option<Mask<'a>>>, EngineError> {
        let mut constrained: Vec<&mut Running> =
            running.iter_mut().filter(|job| job.draws() && job.generation.has_grammar()).collect();
        let build = |job: &mut &mut Running| job.generation.build_masks(&job.speculation.draft);
        match constrained.len() {
            0 => return Ok(Vec::new()),
            1 => constrained.iter_mut().for_each(build),
            _ => self.pool()?.install(|| constrained.par_iter_mut().for_each(build)),
        }
        let drawing = running.iter().filter(|job| job.draws());
        Ok(drawing
            .flat_map(|job| (0..=job.speculation.draft.len()).map(|row| job.generation.built_mask(row)))
            .collect())
    }

    fn pool(&mut self) -> Result<&ThreadPool, EngineError> {
        let builder = ThreadPoolBuilder::new().num_threads(self.threads).stack_size(STACK_BYTES);
        let pool =
            self.pool.take().map_or_else(|| builder.thread_name(|at| format!("mask-{at}")).build(), Ok);
        let pool = pool.map_err(|error| EngineError::Failed(format!("cannot start threads: {error}")))?;
        Ok(self.pool.insert(pool))
    }
}
