//! A mixture of experts: route, sort by expert, multiply, and sum.

use drover_decoder::Mixture;
use drover_shared::folder::Experts;

use super::Step;
use crate::Result;
use crate::driver::Element;
use crate::kernels::{ExpertProduct, ExpertTiles, GroupChoices, MixExperts, Route, activation_code};
use crate::stage::{Rows, stride};
use crate::weights::{Cuda, address};

impl Step<'_> {
    pub(super) fn mixture(&self, rows: &Rows, routed: &Rows, mixture: &Mixture<Cuda>) -> Result<Rows> {
        let (gpu, memory) = (self.gpu(), self.memory);
        let Experts { count: experts, chosen, width: inner, normalized, .. } = mixture.rules;
        let per_choice = |bytes: usize| memory.scratch(chosen * bytes);

        let (logits, choices, weights) =
            (memory.scratch(4 * stride(experts))?, per_choice(4)?, per_choice(4)?);
        self.product(routed, &mixture.router, logits.address(), Element::F32)?;
        Route {
            choices: choices.address(),
            weights: weights.address(),
            logits: logits.address(),
            slots: self.layout.slots.of(&memory.inputs),
            biases: address(&mixture.router.bias),
            scales: address(&mixture.scales),
            stride: stride(experts) as i32,
            experts: experts as i32,
            chosen: chosen as i32,
            normalized: normalized.into(),
        }
        .launch(gpu, rows.count)?;

        let shape = ExpertTiles::new(rows.count * chosen, experts);
        let (order, tiles) = (per_choice(4)?, per_choice(ExpertTiles::BYTES)?);
        GroupChoices {
            order: order.address(),
            tiles: tiles.address(),
            choices: choices.address(),
            count: (rows.count * chosen) as i32,
            experts: experts as i32,
            tile_rows: shape.rows as i32,
            tile_count: shape.count as i32,
        }
        .launch(gpu)?;

        let (gated, outputs) = (per_choice(2 * inner)?, per_choice(2 * rows.width)?);
        let up = ExpertProduct {
            out: gated.address(),
            input: rows.address(),
            weights: mixture.experts.gate_up.0.weights,
            biases: address(&mixture.experts.gate_up.1),
            rows: 0,
            out_stride: inner as i32,
            order: order.address(),
            tiles: tiles.address(),
            inputs: rows.width as i32,
            outputs: inner as i32,
            choices_per_input: chosen as i32,
            activation: activation_code(Some(mixture.activation)),
        };
        let down = ExpertProduct {
            out: outputs.address(),
            input: gated.address(),
            weights: mixture.experts.down.0.weights,
            biases: address(&mixture.experts.down.1),
            out_stride: up.inputs,
            inputs: up.outputs,
            outputs: up.inputs,
            choices_per_input: 1,
            activation: activation_code(None),
            ..up
        };
        up.launch(gpu, shape)?;
        down.launch(gpu, shape)?;

        let out = self.rows(rows.count, rows.width)?;
        MixExperts {
            out: out.address(),
            outputs: outputs.address(),
            choices: choices.address(),
            weights: weights.address(),
            chosen: chosen as i32,
            width: out.width as i32,
        }
        .launch(gpu, out.count)?;
        Ok(out)
    }
}
