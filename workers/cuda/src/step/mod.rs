//! The decoder's operations, as launches on one GPU. Within a stage none waits or copies to the host, so a graph can
//! record them.

mod experts;
mod mixers;
mod product;

use std::ops::Range;

use drover_decoder::{Attention, DeltaNet, Mixture, Ops};
use drover_shared::folder::Activation;
use half::bf16;

use crate::Result;
use crate::driver::{Address, Buffer, Element, Gpu};
use crate::inputs::Layout;
use crate::kernels::{AddBias, AddNorm, CapLogits, Gate, Gather, Multiply, activation_code};
use crate::stage::{Rows, StageMemory, stride};
use crate::weights::{Cuda, Linear, Norm};

pub struct Step<'a> {
    pub memory: &'a StageMemory,
    pub layout: &'a Layout,
    /// Only the last stage writes to it.
    pub logits: &'a Buffer,
    /// The embeddings of an image's step.
    pub image: Option<&'a [f32]>,
}

impl Step<'_> {
    pub fn residual(&self, width: usize) -> Rows {
        Rows { buffer: self.memory.residual.clone(), count: self.layout.rows, width }
    }

    fn gpu(&self) -> &Gpu {
        &self.memory.gpu
    }

    fn rows(&self, count: usize, width: usize) -> Result<Rows> {
        Ok(Rows { buffer: self.memory.scratch(2 * stride(width))?, count, width })
    }

    fn gather(&self, out: Rows, table: &Linear, scale: f64) -> Result<Rows> {
        let indices = self.layout.tokens.of(&self.memory.inputs);
        Gather {
            out: out.address(),
            table: table.table()?,
            indices,
            width: out.width as i32,
            scale: scale as f32,
        }
        .launch(self.gpu(), out.count)?;
        Ok(out)
    }

    fn normalize(&self, rows: &Rows, delta: Address, norm: &Norm) -> Result<Rows> {
        let out = self.rows(rows.count, rows.width)?;
        AddNorm {
            out: out.address(),
            rows: rows.address(),
            delta,
            scale: norm.scale.address(),
            width: norm.width as i32,
            epsilon: norm.epsilon,
        }
        .launch(self.gpu(), rows.count * rows.width / norm.width)?;
        Ok(out)
    }
}

/// Leaves the rows as they are.
fn in_place(rows: &Rows) -> Multiply {
    let (out, width) = (rows.address(), rows.width as i32);
    Multiply { out, rows: out, stride: width, width, scale: 1.0, ..Multiply::default() }
}

impl Ops<Cuda> for Step<'_> {
    type Rows = Rows;
    /// They are left in [`Step::logits`].
    type Logits = ();

    fn embed(&mut self, table: &Linear, scale: f64) -> Result<Rows> {
        let out = self.residual(table.inputs);
        let Some(image) = self.image else { return self.gather(out, table, scale) };
        let narrowed: Vec<u16> = image.iter().map(|&it| bf16::from_f32(it).to_bits()).collect();
        self.gpu().write(out.address(), &narrowed).map(|()| out)
    }

    fn look_up(&mut self, table: &Linear, scale: f64) -> Result<Rows> {
        self.gather(self.rows(self.layout.rows, table.inputs)?, table, scale)
    }

    fn columns(&mut self, rows: &Rows, columns: Range<usize>) -> Result<Rows> {
        let (out, first) = (self.rows(rows.count, columns.len())?, rows.address() + 2 * columns.start as u64);
        Multiply { rows: first, stride: rows.width as i32, ..in_place(&out) }
            .launch(self.gpu(), out.count)?;
        Ok(out)
    }

    fn scale(&mut self, rows: &mut Rows, factor: f64) -> Result<()> {
        Multiply { scale: factor as f32, ..in_place(rows) }.launch(self.gpu(), rows.count)
    }

    fn multiply(&mut self, rows: Rows, gates: &Rows, activation: Activation) -> Result<Rows> {
        Multiply {
            gates: gates.address(),
            gate_stride: gates.stride() as i32,
            has_one_gate: (gates.width == 1).into(),
            activation: activation_code(Some(activation)),
            ..in_place(&rows)
        }
        .launch(self.gpu(), rows.count)?;
        Ok(rows)
    }

    fn norm(&mut self, rows: &Rows, norm: &Norm) -> Result<Rows> {
        self.normalize(rows, 0, norm)
    }

    fn add(&mut self, residual: &mut Rows, delta: Rows) -> Result<()> {
        let (rows, delta, width) = (residual.address(), delta.address(), residual.width as i32);
        AddNorm { rows, delta, width, ..AddNorm::default() }.launch(self.gpu(), residual.count)
    }

    fn add_norm(&mut self, residual: &mut Rows, delta: Rows, norm: &Norm) -> Result<Rows> {
        self.normalize(residual, delta.address(), norm)
    }

    fn project(&mut self, rows: &Rows, linear: &Linear) -> Result<Rows> {
        let out = self.rows(rows.count, linear.outputs)?;
        self.product(rows, linear, out.address(), Element::Bf16)?;
        if let Some(bias) = &linear.bias {
            let add = AddBias { rows: out.address(), bias: bias.address(), width: out.stride() as i32 };
            add.launch(self.gpu(), out.count)?;
        }
        Ok(out)
    }

    fn attend(&mut self, rows: &Rows, attention: &Attention<Cuda>) -> Result<Rows> {
        self.attention(rows, attention)
    }

    fn recur(&mut self, mixed: &Rows, gates: &Rows, net: &DeltaNet<Cuda>) -> Result<Rows> {
        self.delta(mixed, gates, net)
    }

    fn gate(&mut self, rows: &Rows, gate_up: &Linear, activation: Activation) -> Result<Rows> {
        let both = self.project(rows, gate_up)?;
        let out = self.rows(rows.count, both.width / 2)?;
        let activation = activation_code(Some(activation));
        Gate { out: out.address(), gate_up: both.address(), width: out.width as i32, activation }
            .launch(self.gpu(), out.count)?;
        Ok(out)
    }

    fn mix_experts(&mut self, rows: &Rows, routed: &Rows, mixture: &Mixture<Cuda>) -> Result<Rows> {
        self.mixture(rows, routed, mixture)
    }

    fn outputs(&mut self, rows: &Rows) -> Result<Rows> {
        let out = self.rows(self.layout.outputs, rows.width)?;
        let indices = self.layout.output_rows.of(&self.memory.inputs);
        Gather { out: out.address(), table: rows.address(), indices, width: out.width as i32, scale: 1.0 }
            .launch(self.gpu(), out.count)?;
        Ok(out)
    }

    fn logits(&mut self, rows: &Rows, head: &Linear, cap: Option<f64>) -> Result<()> {
        let (logits, width) = (self.logits.address(), stride(head.outputs) as i32);
        self.product(rows, head, logits, Element::F32)?;
        cap.map_or(Ok(()), |cap| CapLogits { logits, width, cap: cap as f32 }.launch(self.gpu(), rows.count))
    }
}
