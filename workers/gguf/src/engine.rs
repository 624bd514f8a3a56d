//! Steps and cache operations. All sequences share one pool of cells, so a fork copies no attention cache.

use std::sync::Arc;

use drover_runtime::{
    Batch, Block, Encoded, Engine, EngineError, Limits, LoadRequest, Loaded, LoadedEmbedder, Mask, Pixels,
    Plan, Probe, SeqId, Tokenizer,
};

use crate::context::{Context, Inputs, Part};
use crate::head::Head;
use crate::model::Model;
use crate::projector::Projector;
use crate::times::Times;
use crate::{load, log, plan, probe};

/// A magic number and the sequence come before every copy of a cache.
const HEADER_BYTES: usize = 8;

pub struct Gguf {
    model: &'static Model,
    limits: Limits,
    /// `None` only once growing has failed for good.
    context: Option<Context>,
    head: Option<Head>,
    projector: Option<Projector>,
    /// By sequence. llama.cpp's own count is wrong until a restored sequence has its state.
    times: Vec<Times>,
    /// llama.cpp copies only whole sequences, so a block is made into this one on its way in or out.
    spare: SeqId,
    /// A copy of the windows and the state of an empty sequence.
    no_state: Vec<u8>,
    /// The step that was submitted, for the head.
    batch: Batch,
    /// Where each of its outputs was.
    rows: Vec<usize>,
    /// The head has taken a step since.
    is_head_step: bool,
}

type Result<T> = std::result::Result<T, EngineError>;

impl Gguf {
    pub(crate) fn new(model: &'static Model, projector: Option<Projector>, limits: &Limits) -> Result<Self> {
        let (mut context, head) = open(model, limits)?;
        let spare = limits.sequences;
        Ok(Self {
            model,
            limits: *limits,
            no_state: context.get(spare, Part::State)?,
            context: Some(context),
            head,
            projector,
            times: vec![Times::default(); limits.sequences],
            spare,
            batch: Batch::default(),
            rows: Vec::new(),
            is_head_step: false,
        })
    }

    fn context(&mut self) -> &mut Context {
        self.context.as_mut().expect("the worker exits when it has lost its context")
    }

    fn head(&mut self) -> Result<&mut Head> {
        self.head.as_mut().ok_or_else(|| EngineError::Failed("the model has no MTP head".into()))
    }

    fn state_part(&self) -> Part {
        if self.model.has_blocks() { Part::State } else { Part::All }
    }

    fn copy_sequence(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<()> {
        // Some kinds of cache can copy only a whole sequence.
        let end = (len < self.times[from].len()).then(|| self.times[from].after(len));
        if end.is_none() || self.model.has_blocks() {
            self.context().share(from, to, 0, end);
        }
        self.times[to] = self.times[from].prefix(len);
        // llama.cpp never recycles a cell that two sequences share, so a fork that kept its source's window would pin
        // every stale cell, and fill the sliding-window cache.
        if self.model.window > 0 {
            let window = self.context().get(to, Part::State)?;
            if !self.context().set(to, Part::State, &window) {
                self.free(to);
                return Err(EngineError::CacheFull);
            }
        }
        Ok(())
    }

    /// The spare sequence's cells, without the windows and the state that came with them.
    fn spare_cells(&mut self) -> Result<Vec<u8>> {
        let (spare, no_state) = (self.spare, self.no_state.clone());
        if self.model.is_recurrent {
            self.context().set(spare, Part::State, &no_state);
        }
        let mut bytes = self.context().get(spare, Part::All)?;
        // No call empties a window alone, but a copy of all ends with the copy of it.
        if self.model.window > 0
            && let Some(rest) = bytes.strip_suffix(&self.context().get(spare, Part::State)?[HEADER_BYTES..])
        {
            bytes.truncate(rest.len());
            bytes.extend(&no_state[HEADER_BYTES..]);
        }
        Ok(bytes)
    }
}

fn open(model: &'static Model, limits: &Limits) -> Result<(Context, Option<Head>)> {
    let mut context = Context::new(model, model.context_parameters(limits))?;
    let head = model.has_head.then(|| Head::new(model, limits, &mut context)).transpose()?;
    Ok((context, head))
}

impl Engine for Gguf {
    const BACKEND: &'static str = "gguf";

    fn probe(architecture: Option<&str>) -> Probe {
        probe::probe(architecture)
    }

    fn tokenizer(request: &LoadRequest) -> Result<Arc<dyn Tokenizer>> {
        load::tokenizer(request)
    }

    fn plan(request: &LoadRequest) -> Result<Plan> {
        plan::plan(request)
    }

    fn load(request: &LoadRequest) -> Result<Loaded<Self>> {
        load::load(request)
    }

    fn load_embedder(request: &LoadRequest) -> Result<LoadedEmbedder> {
        crate::embedder::load(request)
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        let mut inputs = Inputs::default();
        inputs.image = batch.image.as_ref();
        self.rows = batch.output_rows().map(|row| row as usize).collect();
        self.is_head_step = false;
        for (chunk, tokens) in batch.iter() {
            for (index, &token) in tokens.iter().enumerate() {
                inputs.push(
                    chunk.seq,
                    chunk.position - chunk.shift + index,
                    token,
                    index + chunk.outputs >= chunk.len,
                );
            }
        }
        self.context().decode(&mut inputs)?;
        batch.chunks.iter().for_each(|chunk| self.times[chunk.seq].extend(chunk, inputs.image));
        // The head cannot read an image, and starts anew after it.
        match batch.image {
            Some(_) => self.batch.clear(),
            None => self.batch.clone_from(batch),
        }
        Ok(())
    }

    fn collect(&mut self, _: &[Option<Mask>]) -> Result<()> {
        self.context().finish()?;
        match (&mut self.head, &mut self.context) {
            (Some(head), Some(context)) => head.follow(&self.batch, context),
            _ => Ok(()),
        }
    }

    fn step_head(&mut self, batch: &Batch) -> Result<()> {
        self.is_head_step = true;
        self.head()?.step(batch)
    }

    fn logits(&mut self, row: usize) -> Result<&[f32]> {
        if self.is_head_step {
            return self.head()?.logits(row);
        }
        let index = self.rows[row];
        self.context().logits(index)
    }

    fn encode(&mut self, pixels: Pixels) -> Result<Encoded> {
        self.projector.ok_or_else(|| EngineError::Failed("the model has no projector".into()))?.encode(pixels)
    }

    fn truncate(&mut self, seq: SeqId, len: usize) -> Result<()> {
        let time = self.times[seq].after(len);
        self.times[seq].truncate(len);
        self.head.iter_mut().for_each(|head| head.truncate(seq, len));
        let is_cut = self.context().truncate(seq, time);
        is_cut
            .then_some(())
            .ok_or_else(|| EngineError::Failed("llama.cpp cannot cut a sequence short".into()))
    }

    fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<()> {
        self.copy_sequence(from, to, len)?;
        self.head.iter_mut().for_each(|head| head.fork(from, to, len));
        Ok(())
    }

    fn revert(&mut self, seq: SeqId, backup: SeqId, len: usize, right: usize) -> Result<()> {
        self.head.iter_mut().for_each(|head| head.truncate(seq, right));
        self.context().truncate(seq, 0);
        self.copy_sequence(backup, seq, len)
    }

    fn free(&mut self, seq: SeqId) {
        // Emptying a sequence never fails.
        let _ = self.truncate(seq, 0);
    }

    fn shortest_cut(&self, seq: SeqId) -> usize {
        match self.context.as_ref().map_or(0, |context| context.oldest(seq)) {
            _ if self.model.is_recurrent => self.times[seq].len(),
            0 => 0,
            oldest => self.times[seq].reaching(oldest + self.model.window),
        }
    }

    fn save(&mut self, block: &Block) -> Result<Vec<u8>> {
        let mut bytes = Ok(Vec::new());
        if self.model.has_blocks() {
            let [start, end] = [0, block.len].map(|len| self.times[block.seq].after(block.position + len));
            let spare = self.spare;
            self.context().share(block.seq, spare, start, Some(end));
            bytes = self.spare_cells();
            self.context().truncate(spare, 0);
        }
        Ok([&bytes?, self.times[block.seq].save(block)].concat())
    }

    fn restore(&mut self, block: &Block, bytes: &[u8]) -> Result<()> {
        let cells = bytes.len().checked_sub(block.len * size_of::<u32>());
        let (cells, times) =
            bytes.split_at(cells.ok_or_else(|| EngineError::Invalid("a short block".into()))?);
        if self.model.has_blocks() {
            let spare = self.spare;
            let is_read = self.context().set(spare, Part::All, cells);
            if is_read {
                self.context().share(spare, block.seq, 0, None);
            }
            self.context().truncate(spare, 0);
            is_read.then_some(()).ok_or(EngineError::CacheFull)?;
        }
        self.times[block.seq].restore(times);
        Ok(())
    }

    fn save_state(&mut self, seq: SeqId) -> Result<Vec<u8>> {
        let part = self.state_part();
        self.context().get(seq, part)
    }

    fn restore_state(&mut self, seq: SeqId, bytes: &[u8]) -> Result<()> {
        let part = self.state_part();
        self.context().set(seq, part, bytes).then_some(()).ok_or(EngineError::CacheFull)
    }

    /// The old context goes first, since a GPU may not have room for both.
    fn grow(&mut self, limits: &Limits) -> Result<()> {
        let cached = self.context().get_all()?;
        (self.head, self.context) = (None, None);
        let (opened, outcome) = match open(self.model, limits) {
            Ok(opened) => (Ok(opened), Ok(*limits)),
            Err(error) => (open(self.model, &self.limits), Err(EngineError::OutOfMemory(error.to_string()))),
        };
        let (mut context, head) = opened.map_err(|error| EngineError::Failed(error.to_string()))?;
        if !context.set_all(&cached) {
            return Err(EngineError::Failed(
                log::explain("the cache was lost", EngineError::Failed).to_string(),
            ));
        }
        (self.context, self.head) = (Some(context), head);
        self.limits = outcome?;
        Ok(())
    }
}
