//! What a backend implements.

use std::ops::Range;
use std::sync::Arc;

use drover_folder::{Weight, WeightSource};
use drover_runtime::Position;
use drover_shared::folder::Activation;

use crate::{Attention, DeltaNet, Mixture};

/// Puts weights where they are computed with. `stage` says on which device.
pub trait Backend {
    type Error: From<drover_folder::Error>;
    type Linear;
    type Norm;
    type Rope;
    type Experts;
    /// A few numbers, at 32 bits.
    type Vector;

    /// One layer for several projections of the same input. Its outputs are theirs, side by side.
    fn linear(&mut self, stage: usize, parts: Vec<Projection>) -> Result<Self::Linear, Self::Error>;

    /// An RMS norm.
    fn norm(&mut self, stage: usize, scale: &[f32], epsilon: f64) -> Result<Self::Norm, Self::Error>;

    fn vector(&mut self, stage: usize, values: &[f32]) -> Result<Self::Vector, Self::Error>;

    fn rope(&mut self, stage: usize, rotation: Rotation) -> Result<Self::Rope, Self::Error>;

    fn experts(&mut self, stage: usize, experts: Vec<ExpertWeights>) -> Result<Self::Experts, Self::Error>;
}

/// One step's operations on one device.
pub trait Ops<B: Backend> {
    /// A row for each token.
    type Rows;
    type Logits;

    /// The start of the residual: an image's rows if the step has those, and otherwise as `look_up`.
    fn embed(&mut self, table: &B::Linear, scale: f64) -> Result<Self::Rows, B::Error>;

    /// The rows of `table` for the step's tokens, times `scale`.
    fn look_up(&mut self, table: &B::Linear, scale: f64) -> Result<Self::Rows, B::Error>;

    /// A norm that is narrower than the rows takes each run of its width by itself.
    fn norm(&mut self, rows: &Self::Rows, norm: &B::Norm) -> Result<Self::Rows, B::Error>;

    fn columns(&mut self, rows: &Self::Rows, columns: Range<usize>) -> Result<Self::Rows, B::Error>;

    fn scale(&mut self, rows: &mut Self::Rows, factor: f64) -> Result<(), B::Error>;

    /// The rows times the activation of `gates`, which is as wide or has one column.
    fn multiply(
        &mut self,
        rows: Self::Rows,
        gates: &Self::Rows,
        activation: Activation,
    ) -> Result<Self::Rows, B::Error>;

    fn add(&mut self, residual: &mut Self::Rows, delta: Self::Rows) -> Result<(), B::Error>;

    /// Adds to the residual, and gives the sum's norm.
    fn add_norm(
        &mut self,
        residual: &mut Self::Rows,
        delta: Self::Rows,
        norm: &B::Norm,
    ) -> Result<Self::Rows, B::Error> {
        self.add(residual, delta)?;
        self.norm(residual, norm)
    }

    fn project(&mut self, rows: &Self::Rows, linear: &B::Linear) -> Result<Self::Rows, B::Error>;

    /// Projects, normalizes and rotates the heads, caches the keys and values, and attends.
    fn attend(&mut self, rows: &Self::Rows, attention: &Attention<B>) -> Result<Self::Rows, B::Error>;

    /// Convolves `mixed`, and takes each token through its sequence's state by the gated delta rule.
    ///
    /// `gates` has the logit of each value head's write strength, and then that of its time step.
    fn recur(
        &mut self,
        mixed: &Self::Rows,
        gates: &Self::Rows,
        net: &DeltaNet<B>,
    ) -> Result<Self::Rows, B::Error>;

    /// The activation of the first half of the projection, times its second half.
    fn gate(
        &mut self,
        rows: &Self::Rows,
        gate_up: &B::Linear,
        activation: Activation,
    ) -> Result<Self::Rows, B::Error>;

    /// Takes each row through the experts that its row of `routed` chooses, and sums their outputs by weight.
    fn mix_experts(
        &mut self,
        rows: &Self::Rows,
        routed: &Self::Rows,
        mixture: &Mixture<B>,
    ) -> Result<Self::Rows, B::Error>;

    /// The rows of the tokens whose logits are wanted.
    fn outputs(&mut self, rows: &Self::Rows) -> Result<Self::Rows, B::Error>;

    /// As `project`, at 32 bits, and softly bounded by `cap`.
    fn logits(
        &mut self,
        rows: &Self::Rows,
        head: &B::Linear,
        cap: Option<f64>,
    ) -> Result<Self::Logits, B::Error>;
}

/// A matrix of `[outputs, inputs]`.
pub struct Projection {
    pub weight: Weight,
    pub bias: Option<Weight>,
    pub outputs: usize,
    pub inputs: usize,
}

impl Projection {
    pub(crate) fn of(
        source: &impl WeightSource,
        module: &str,
        outputs: usize,
        inputs: usize,
    ) -> Result<Self, drover_folder::Error> {
        let weight = source.weight(&format!("{module}.weight"), &[outputs, inputs])?;
        Ok(Self { weight, bias: source.bias(module, outputs)?, outputs, inputs })
    }

    /// Only some of its outputs.
    pub(crate) fn pick(&self, rows: impl Iterator<Item = usize>) -> Self {
        let rows: Arc<[u32]> = rows.map(|row| row as u32).collect();
        let bias = self.bias.as_ref().map(|bias| bias.pick(&rows));
        Self { weight: self.weight.pick(&rows), bias, outputs: rows.len(), inputs: self.inputs }
    }

    /// The parts' biases end to end, if any has one.
    pub fn biases(parts: &[Self]) -> Result<Option<Vec<f32>>, drover_folder::Error> {
        let of = |part: &Self| part.bias.as_ref().map_or_else(|| Ok(vec![0.0; part.outputs]), Weight::floats);
        let all = || parts.iter().map(of).collect::<Result<Vec<_>, _>>().map(|all| all.concat());
        parts.iter().any(|part| part.bias.is_some()).then(all).transpose()
    }
}

pub struct ExpertWeights {
    /// For errors.
    pub module: String,
    pub gate: Projection,
    pub up: Projection,
    pub down: Projection,
}

/// A RoPE, worked out for one model and context.
pub struct Rotation {
    /// Each rotated pair's angle per position. Number `i` of a head turns with number `i + frequencies.len()`.
    pub frequencies: Vec<f64>,
    /// For each pair, which of a token's positions it turns with.
    pub axes: Vec<usize>,
    /// What the rotated numbers are multiplied by.
    pub magnitude: f64,
    pub head_width: usize,
}

impl Rotation {
    /// The cosines and the sines, as `[tokens, pairs]` and times the magnitude.
    pub fn table(&self, positions: &[Position]) -> (Vec<f32>, Vec<f32>) {
        let pairs = || self.frequencies.iter().zip(&self.axes);
        let angles = positions.iter().flat_map(|at| pairs().map(|(step, &axis)| step * f64::from(at[axis])));
        let scaled = |value: f64| (value * self.magnitude) as f32;
        angles.map(|angle| (scaled(angle.cos()), scaled(angle.sin()))).unzip()
    }
}
