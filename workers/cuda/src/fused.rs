//! A model on one or more GPUs, and its steps.

use std::rc::Rc;

use drover_decoder::{Decoder, Stage};
use drover_folder::{Kept, WeightSource};
use drover_runtime::{Batch, Candidates, Forks, Limits, Mask};
use drover_shared::folder::{Family, FeedForward, Heads, Mixer, Shared};

use crate::driver::Gpu;
use crate::inputs::{Inputs, Layout};
use crate::kernels::{AttentionKernel, MAX_DELTA_WIDTH, MAX_EXPERTS, MAX_WIDTH, PAGE_TOKENS, VECTOR};
use crate::outputs::Outputs;
use crate::stage::StageMemory;
use crate::step::Step;
use crate::tiling::Tiling;
use crate::weights::Cuda;
use crate::windows::Windows;
use crate::{EngineError, Result};

/// A step replays the smallest graph that holds its tokens. Reading the weights is the cost of a step this small, so
/// padding is nearly free, and experts skip it. A larger step keeps the GPU busier than the host, and needs no graph.
const GRAPH_ROWS: [usize; 12] = [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192];

pub struct Fused {
    decoder: Decoder<Cuda>,
    /// One for each of the decoder's stages. The last has the embeddings and the output head.
    pub(crate) stages: Vec<StageMemory>,
    /// By sequence.
    pub(crate) lengths: Vec<usize>,
    /// Where sliding layers keep only their windows.
    pub(crate) windows: Option<Windows>,
    inputs: Inputs,
    outputs: Outputs,
    width: usize,
    limits: Limits,
    /// The sizes that have a graph, smallest first.
    graph_rows: Vec<usize>,
    /// How many rows of logits the submitted step has.
    submitted: usize,
}

/// What about a model the kernels cannot take, if anything.
pub fn unsupported(family: &Family) -> Option<String> {
    let mut widths = Vec::from_iter(family.per_layer_width.into_iter().chain([family.width]));
    for layer in &family.layers {
        match layer.feed_forward {
            FeedForward::Dense { width } => widths.push(width),
            FeedForward::Experts(experts) if experts.count <= MAX_EXPERTS => {
                let shared = experts.shared.map(|(Shared::Gated { width } | Shared::Normed { width })| width);
                widths.extend(shared.into_iter().chain([experts.width]));
            }
            FeedForward::Experts(_) => return Some(format!("over {MAX_EXPERTS} experts")),
        }
        match layer.mixer {
            Mixer::Delta(delta) if delta.key_width.max(delta.value_width) > MAX_DELTA_WIDTH => {
                return Some(format!("recurrent heads of a width over {MAX_DELTA_WIDTH}"));
            }
            Mixer::Delta(delta) => widths.extend([delta.key_width, delta.value_width]),
            Mixer::Attention(..) => {}
        }
    }
    widths.extend(family.heads().map(|heads| heads.width));
    if let Some(width) = widths.iter().find(|width| !width.is_multiple_of(VECTOR)) {
        return Some(format!("a width of {width}, which is no multiple of {VECTOR}"));
    }
    if let Some(Heads { queries, keys, width, .. }) =
        family.heads().find(|it| AttentionKernel::for_heads(*it).is_none())
    {
        return Some(format!("{queries} heads of width {width} over {keys} key heads"));
    }
    let widest = family.width.max(family.layers.len() * family.per_layer_width.unwrap_or(0));
    (widest > MAX_WIDTH).then(|| format!("rows of over {MAX_WIDTH} numbers"))
}

impl Fused {
    pub const FORKS: Forks = Forks::Pages(PAGE_TOKENS);

    /// `gpus` each come with their share of the layers. The family must not be [`unsupported`].
    pub fn load(
        gpus: &[(Rc<Gpu>, f32)],
        family: &Family,
        source: &impl WeightSource,
        limits: &Limits,
        threads: usize,
    ) -> Result<Self> {
        let limits = &Limits { forks: Self::FORKS, ..*limits };
        let (home, _) = gpus.last().ok_or_else(|| EngineError::Failed("no GPU was given".into()))?;
        let (handles, shares): (Vec<&Gpu>, Vec<f32>) =
            gpus.iter().map(|(gpu, share)| (&**gpu, share)).unzip();
        let mut backend = Cuda::new(handles.iter().map(|gpu| gpu.context).collect());
        let decoder = Decoder::load(&mut backend, family, source, limits.context, &shares)?;

        let mut tilings: Vec<Tiling> = Vec::new();
        for heads in family.heads() {
            if tilings.iter().all(|tiling| tiling.heads != heads)
                && let Some(kernel) = AttentionKernel::for_heads(heads)
            {
                let mut tiling = Tiling::new(heads, kernel, kernel.resident_blocks(home)?);
                tiling.may_look_ahead = family.bidirectional_images.covers(heads);
                tilings.push(tiling);
            }
        }
        let inputs = Inputs::new(home.context, tilings.clone(), limits)?;
        let kept = Kept::within(family, limits);
        let windows = Kept::window(&kept).map(|window| Windows::new(window, limits));
        let stage = |((gpu, _), stage): (&(Rc<Gpu>, f32), &Stage<Cuda>)| {
            let layers: Vec<_> = stage.range.clone().map(|layer| (layer, kept[layer])).collect();
            let window_pages = windows.as_ref().map_or(0, Windows::pages);
            StageMemory::new(
                gpu.clone(),
                &layers,
                window_pages,
                &tilings,
                limits,
                family.width,
                inputs.bytes(),
            )
        };
        let stages = gpus.iter().zip(&decoder.stages).map(stage).collect::<Result<_>>()?;
        let most_outputs = limits.outputs.min(limits.batch_tokens);
        let outputs = Outputs::new(home.clone(), most_outputs, family.vocabulary)?;
        // Last, so that too little memory shows before gigabytes have been copied.
        backend.finish(&handles, threads)?;

        let (graph_rows, lengths) = (Vec::new(), vec![0; limits.sequences]);
        let (width, limits) = (family.width, *limits);
        let mut fused = Self {
            decoder,
            stages,
            lengths,
            windows,
            inputs,
            outputs,
            width,
            limits,
            graph_rows,
            submitted: 0,
        };
        fused.warm_up(limits.batch_tokens)?;
        fused.capture_all().map(|()| fused)
    }

    /// The graphs hold the cache's addresses, so they are captured again.
    pub fn grow(&mut self, limits: &Limits) -> Result<()> {
        let old = self.limits.pages();
        self.graph_rows.clear();
        self.stages.iter_mut().for_each(|stage| stage.graphs.clear());
        let mut resize = |pages| self.stages.iter_mut().try_for_each(|stage| stage.caches.resize(pages, old));
        let grown = resize(limits.pages());
        if grown.is_err() {
            // A layer that finds no room to shrink merely stays larger.
            let _ = resize(old);
        }
        self.capture_all().map_err(|error| EngineError::Failed(error.to_string()))?;
        grown.map(|()| self.limits = *limits)
    }

    /// Leaves the rest of a padded output layer out of the candidates.
    pub fn limit_vocabulary(&mut self, tokens: usize) {
        self.outputs.vocabulary = self.outputs.vocabulary.min(tokens);
    }

    /// Only queues the step.
    pub fn submit(&mut self, batch: &Batch) -> Result<()> {
        let graph = self.graph_rows.iter().copied().find(|&rows| rows >= batch.tokens.len());
        let windows = self.windows.as_mut().map(|it| it.prepare(batch, &self.lengths)).transpose()?;
        let layout = self.inputs.write(batch, windows.as_ref().map(|it| &it.tables[..]), graph)?;
        for stage in &self.stages {
            batch.page_copies.iter().try_for_each(|&pages| stage.caches.copy_page(pages))?;
            windows.iter().flat_map(|it| &it.copies).try_for_each(|&pages| stage.windows.copy_page(pages))?;
        }
        batch.chunks.iter().for_each(|chunk| self.lengths[chunk.seq] += chunk.len);
        self.queue(&layout, graph, batch.image.as_ref().map(|image| &image.embeddings[..]))
    }

    pub fn collect(&mut self, masks: &[Option<Mask>]) -> Result<()> {
        self.outputs.collect(std::mem::take(&mut self.submitted), masks)
    }

    pub fn candidates(&self, row: usize) -> Option<Candidates<'_>> {
        self.outputs.candidates(row)
    }

    pub fn logits(&mut self, row: usize) -> Result<&[f32]> {
        self.outputs.whole_row(row)
    }

    /// The residual goes from the last GPU through all of them in turn, so the last one's stream ends the step.
    fn queue(&mut self, layout: &Layout, graph: Option<usize>, image: Option<&[f32]>) -> Result<()> {
        if layout.outputs > self.outputs.most_rows() {
            return Err(EngineError::Failed(
                "a step wants more logits than the engine's limits allow".into(),
            ));
        }
        self.stages.iter().try_for_each(|stage| self.inputs.upload(&stage.gpu, &stage.inputs))?;
        let Some(mut holder) = self.stages.last() else { return Ok(()) };
        let step = |memory| Step { memory, layout, logits: &self.outputs.logits, image };
        let mut residual = self.decoder.embed(&mut step(holder))?;
        for (stage, memory) in self.decoder.stages.iter().zip(&self.stages) {
            if !std::ptr::eq(holder, memory) {
                let bytes = 2 * layout.rows * self.width;
                holder.gpu.send(residual.address(), &memory.gpu, memory.residual.address(), bytes)?;
                (holder, residual) = (memory, step(memory).residual(self.width));
            }
            match graph.and_then(|rows| memory.graphs.get(&rows)) {
                Some(graph) => memory.gpu.replay(graph)?,
                None => stage.forward(&mut step(memory), &mut residual)?,
            }
        }
        // Outside the graphs, which then need not differ by the number of outputs. The GPU is still busy with them.
        if layout.outputs > 0 {
            self.decoder.logits(&mut step(holder), &residual)?;
        }
        self.submitted = layout.outputs;
        Ok(())
    }

    /// Runs a step of nothing but padding. It allocates the scratch memory, and has cuBLAS load its kernels.
    fn warm_up(&mut self, rows: usize) -> Result<Layout> {
        let outputs = rows.min(self.outputs.most_rows());
        let window_tables = self.windows.as_ref().map(|_| &[][..]);
        let layout = Layout { outputs, ..self.inputs.write(&Batch::default(), window_tables, Some(rows))? };
        self.queue(&layout, None, None)?;
        // The kernels that list candidates are the same for any number of rows.
        self.submitted = 1;
        self.collect(&[]).map(|()| layout)
    }

    fn capture_all(&mut self) -> Result<()> {
        let batch_tokens = self.limits.batch_tokens;
        let enough = GRAPH_ROWS.partition_point(|&rows| rows < self.outputs.most_rows()) + 1;
        GRAPH_ROWS
            .iter()
            .take(enough)
            .filter(|&&rows| rows <= batch_tokens)
            .try_for_each(|&rows| self.capture(rows))
    }

    fn capture(&mut self, rows: usize) -> Result<()> {
        let layout = self.warm_up(rows)?;
        for (stage, memory) in self.decoder.stages.iter().zip(&mut self.stages).filter(|it| !it.0.is_empty())
        {
            let mut step = Step { memory, layout: &layout, logits: &self.outputs.logits, image: None };
            let mut residual = step.residual(self.width);
            let graph = memory.gpu.capture(|| stage.forward(&mut step, &mut residual))?;
            memory.graphs.insert(rows, graph);
        }
        self.graph_rows.push(rows);
        Ok(())
    }
}
