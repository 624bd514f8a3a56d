//! The decoder's weights on a GPU. Loading only allocates them and notes what goes where, and `upload` then copies.

use drover_decoder::{Backend, ExpertWeights, Projection, Rotation};
use drover_folder::{LowRank, Mode, Stored};

use crate::driver::{Address, Buffer, Context, Element, Gpu, Product};
use crate::kernels::{Format, RopeWrite, VECTOR, Weights};
use crate::stage::stride;
use crate::upload::{self, Upload};
use crate::{EngineError, Result};

const PURPOSE: &str = "the model's weights";

/// `[outputs, inputs]`.
pub struct Linear {
    /// One below the other. There are several only where the parts are quantized differently.
    pub matrices: Vec<Matrix>,
    /// In F32, as a norm's scale is.
    pub bias: Option<Buffer>,
    pub outputs: usize,
    pub inputs: usize,
}

pub struct Matrix {
    pub weights: Weights,
    pub rows: usize,
    _buffers: (Buffer, Option<Buffer>),
}

pub struct Norm {
    pub scale: Buffer,
    pub width: usize,
    pub epsilon: f32,
}

pub struct Rope {
    pub frequencies: Buffer,
    pub axes: Buffer,
    pub pairs: usize,
    pub magnitude: f32,
}

/// Every expert's matrices end to end, each with their biases.
pub struct Experts {
    pub gate_up: (Matrix, Option<Buffer>),
    pub down: (Matrix, Option<Buffer>),
}

pub struct Cuda {
    /// One for each stage.
    contexts: Vec<Context>,
    uploads: Vec<Upload>,
    merges: Vec<Merge>,
}

/// An adapter's change to a matrix, to be added once that has arrived.
struct Merge {
    stage: usize,
    matrix: Address,
    change: LowRank,
}

impl Backend for Cuda {
    type Error = EngineError;
    type Linear = Linear;
    type Norm = Norm;
    type Rope = Rope;
    type Experts = Experts;
    type Vector = Buffer;

    fn linear(&mut self, stage: usize, parts: Vec<Projection>) -> Result<Linear> {
        let outputs = parts.iter().map(|part| part.outputs).sum();
        let inputs = parts.first().map_or(0, |part| part.inputs);
        let alike = parts.chunk_by(|a, b| a.weight.is_stored_like(&b.weight));
        let matrices = alike.map(|parts| self.stack(stage, parts)).collect::<Result<_>>()?;
        Ok(Linear { matrices, bias: self.biases(stage, &parts)?, outputs, inputs })
    }

    fn norm(&mut self, stage: usize, scale: &[f32], epsilon: f64) -> Result<Norm> {
        Ok(Norm { scale: self.vector(stage, scale)?, width: scale.len(), epsilon: epsilon as f32 })
    }

    fn vector(&mut self, stage: usize, values: &[f32]) -> Result<Buffer> {
        Buffer::with(self.contexts[stage], values, PURPOSE)
    }

    fn rope(&mut self, stage: usize, rotation: Rotation) -> Result<Rope> {
        let frequencies: Vec<u64> = rotation.frequencies.into_iter().map(RopeWrite::frequency).collect();
        Ok(Rope {
            frequencies: Buffer::with(self.contexts[stage], &frequencies, PURPOSE)?,
            axes: Buffer::with(
                self.contexts[stage],
                &Vec::from_iter(rotation.axes.iter().map(|&it| it as u32)),
                PURPOSE,
            )?,
            pairs: frequencies.len(),
            magnitude: rotation.magnitude as f32,
        })
    }

    fn experts(&mut self, stage: usize, experts: Vec<ExpertWeights>) -> Result<Experts> {
        let (gate_up, down): (Vec<_>, Vec<_>) =
            experts.into_iter().map(|it| ([it.gate, it.up], it.down)).unzip();
        let mut stack =
            |parts: &[Projection]| Result::Ok((self.stack(stage, parts)?, self.biases(stage, parts)?));
        Ok(Experts { gate_up: stack(gate_up.as_flattened())?, down: stack(&down)? })
    }
}

impl Cuda {
    pub fn new(contexts: Vec<Context>) -> Self {
        Self { contexts, uploads: Vec::new(), merges: Vec::new() }
    }

    /// Copies all that was noted, and merges the adapter on the GPUs, summing at 32 bits and rounding once.
    pub fn finish(mut self, gpus: &[&Gpu], threads: usize) -> Result<()> {
        let mut factors = Vec::new();
        for Merge { stage, change, .. } in &self.merges {
            let context = self.contexts[*stage];
            let mut place = |stored: &Stored| {
                let buffer =
                    Buffer::new(context, 2 * stored.shape().iter().product::<usize>(), "the adapter")?;
                self.uploads.push(Upload { context, to: buffer.address(), stored: stored.clone() });
                Result::Ok(buffer)
            };
            factors.push((place(&change.up)?, place(&change.down)?));
        }
        upload::run(&self.uploads, threads)?;
        self.contexts.iter().try_for_each(|context| context.synchronize())?;
        for (Merge { stage, matrix, change }, (up, down)) in self.merges.iter().zip(&factors) {
            let (rows, depth, columns) = (change.up.shape()[0], change.up.shape()[1], change.down.shape()[1]);
            gpus[*stage].multiply(&Product {
                out: *matrix,
                out_stride: columns,
                out_element: Element::Bf16,
                left: up.address(),
                right: down.address(),
                is_right_transposed: false,
                rows,
                columns,
                depth,
                scale: change.scale as f32,
                accumulates: true,
            })?;
        }
        gpus.iter().try_for_each(|gpu| gpu.wait())
    }

    /// One buffer for the parts' matrices. Each is copied straight to its place, so the host never joins them.
    fn stack(&mut self, stage: usize, parts: &[Projection]) -> Result<Matrix> {
        let (context, Projection { weight: first, inputs, .. }) = (self.contexts[stage], &parts[0]);
        let (format, bits, group) = match &first.quantized {
            None => (Format::Bf16, 16, *inputs),
            Some(it) if it.mode == Mode::Fp8 && it.group >= VECTOR => (Format::Fp8, 8, it.group),
            Some(it) if it.mode == Mode::Mxfp4 => (Format::Mxfp4, 4, it.group),
            Some(it) => return Err(unsupported(&format!("{:?} in groups of {}", it.mode, it.group))),
        };
        let rows = parts.iter().map(|part| part.outputs).sum();
        let buffer = Buffer::new(context, rows * inputs * bits / 8, PURPOSE)?;
        let (mut to, mut scales) = (buffer.address(), Vec::new());
        for Projection { weight, outputs, .. } in parts {
            if !weight.is_stored_like(first) {
                return Err(unsupported("a layer whose experts are quantized in different ways"));
            }
            weight.check_mergeable()?;
            match &weight.quantized {
                Some(it) if format == Format::Fp8 => {
                    scales.extend(bytemuck::cast_slice(&it.scales.floats()?))
                }
                Some(it) => it.scales.read_into(&mut scales)?,
                None => {}
            }
            self.uploads.push(Upload { context, to, stored: weight.stored.clone() });
            self.merges.extend(weight.low_rank.clone().map(|change| Merge { stage, matrix: to, change }));
            to += (outputs * inputs * bits / 8) as u64;
        }
        let scales = (format != Format::Bf16).then(|| Buffer::with(context, &scales, PURPOSE)).transpose()?;
        let group_shift = group.next_power_of_two().ilog2() as i32;
        let weights = Weights { numbers: buffer.address(), scales: address(&scales), format, group_shift };
        Ok(Matrix { weights, rows, _buffers: (buffer, scales) })
    }

    /// As long as a row's stride.
    fn biases(&mut self, stage: usize, parts: &[Projection]) -> Result<Option<Buffer>> {
        let Some(mut biases) = Projection::biases(parts)? else { return Ok(None) };
        biases.resize(stride(biases.len()), 0.0);
        self.vector(stage, &biases).map(Some)
    }
}

impl Linear {
    /// For looking rows up.
    pub fn table(&self) -> Result<Address> {
        match self.matrices[0].weights {
            Weights { numbers, format: Format::Bf16, .. } => Ok(numbers),
            _ => Err(unsupported("quantized embeddings")),
        }
    }
}

/// Null for none.
pub fn address(buffer: &Option<Buffer>) -> Address {
    buffer.as_ref().map_or(0, Buffer::address)
}

fn unsupported(what: &str) -> EngineError {
    EngineError::Invalid(format!(
        "the fused CUDA kernels do not take {what}; set the model's `flash_attention = false` to run without them"
    ))
}
