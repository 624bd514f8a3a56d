//! Each kind of tower as its steps, from its weights' names in `transformers`.

use drover_folder::{Folder, Weight, WeightSource, mismatch};
use drover_shared::folder::{self as described, TowerKind};

use super::{Arithmetic, Layer, Step, Tower};
use crate::Projection;

type Steps<A> = Result<Vec<Step<A>>, <A as crate::Backend>::Error>;

impl<A: Arithmetic> Tower<A> {
    /// Onto the backend's `stage`. `None` for a model without vision.
    pub fn load(mut arithmetic: A, stage: usize, folder: &Folder) -> Result<Option<Self>, A::Error> {
        let Some(shape) = &folder.tower else { return Ok(None) };
        let mut loader = Loader { arithmetic: &mut arithmetic, stage, folder, shape };
        let (width, frames) =
            (shape.width, if let TowerKind::Qwen { frames, .. } = shape.kind { frames } else { 1 });
        let pixels = 3 * frames * shape.patch * shape.patch;
        let ((input, colour_first), positions) = match shape.kind {
            TowerKind::Idefics { tile, .. } => (
                loader.convolution("vision.embeddings.patch_embedding", pixels)?,
                loader.floats(
                    "vision.embeddings.position_embedding.weight",
                    &[(tile / shape.patch).pow(2), width],
                )?,
            ),
            TowerKind::Qwen { positions, .. } => (
                loader.convolution("vision.patch_embed.proj", pixels)?,
                loader.floats("vision.pos_embed.weight", &[positions, width])?,
            ),
            TowerKind::Gemma { positions, .. } => (
                (vec![loader.linear("vision.patch_embedder.input_proj", width, pixels)?], false),
                loader.floats("vision.patch_embedder.position_embedding_table", &[2, positions, width])?,
            ),
            TowerKind::Unified { positions, .. } => {
                let steps = vec![
                    loader.layer_norm("embed_vision.patch_ln1", pixels)?,
                    loader.linear("embed_vision.patch_dense", width, pixels)?,
                    loader.layer_norm("embed_vision.patch_ln2", width)?,
                ];
                ((steps, false), loader.floats("embed_vision.pos_embedding", &[positions, 2, width])?)
            }
        };
        let layers = (0..shape.layers).map(|index| loader.layer(index)).collect::<Result<_, _>>()?;
        let output = loader.output()?;
        Ok(Some(Self {
            arithmetic,
            shape: shape.clone(),
            frames,
            colour_first,
            input,
            positions,
            layers,
            output,
        }))
    }
}

struct Loader<'a, A> {
    arithmetic: &'a mut A,
    stage: usize,
    folder: &'a Folder,
    shape: &'a described::Tower,
}

impl<A: Arithmetic> Loader<'_, A> {
    fn layer(&mut self, index: usize) -> Result<Layer<A>, A::Error> {
        let described::Tower { kind, width, heads, head_width, feed_forward_width: inner, .. } = *self.shape;
        let (layer, names) = match kind {
            TowerKind::Qwen { .. } => (
                format!("vision.blocks.{index}"),
                ["norm1", "attn.proj", "norm2", "mlp.linear_fc1", "mlp.linear_fc2"],
            ),
            TowerKind::Idefics { .. } => (
                format!("vision.encoder.layers.{index}"),
                ["layer_norm1", "self_attn.out_proj", "layer_norm2", "mlp.fc1", "mlp.fc2"],
            ),
            _ => return self.gemma_layer(&format!("vision.encoder.layers.{index}")),
        };
        let [first_norm, output, second_norm, up, down] = names.map(|name| format!("{layer}.{name}"));
        let mut head = |index: usize, name: &str| -> Steps<A> {
            let projection = match kind {
                TowerKind::Qwen { .. } => {
                    Projection::of(self.folder, &format!("{layer}.attn.qkv"), 3 * width, width)?
                        .pick(index * width..(index + 1) * width)
                }
                _ => Projection::of(self.folder, &format!("{layer}.self_attn.{name}_proj"), width, width)?,
            };
            Ok(vec![self.place(projection)?, Step::Reshape(vec![heads, head_width])])
        };
        Ok(Layer {
            heads: [head(0, "q")?, head(1, "k")?, head(2, "v")?],
            before_attention: self.layer_norm(&first_norm, width)?,
            after_attention: vec![self.linear(&output, width, width)?],
            feed_forward: vec![
                self.layer_norm(&second_norm, width)?,
                self.linear(&up, inner, width)?,
                Step::Gelu { is_exact: false },
                self.linear(&down, width, inner)?,
            ],
        })
    }

    fn gemma_layer(&mut self, layer: &str) -> Result<Layer<A>, A::Error> {
        let described::Tower { width, heads, head_width, feed_forward_width: inner, .. } = *self.shape;
        let norm = |this: &Self, name: &str, width| this.rms_norm(Some(&format!("{layer}.{name}")), width);
        let mut head = |name: &str| -> Steps<A> {
            let norm = match name {
                "v" => self.rms_norm(None, head_width)?,
                _ => norm(self, &format!("self_attn.{name}_norm"), head_width)?,
            };
            let projection =
                self.clipped(&format!("{layer}.self_attn.{name}_proj"), heads * head_width, width)?;
            Ok(projection.into_iter().chain([Step::Reshape(vec![heads, head_width]), norm]).collect())
        };
        let all = [head("q")?, head("k")?, head("v")?];
        let mut after_attention =
            self.clipped(&format!("{layer}.self_attn.o_proj"), width, heads * head_width)?;
        after_attention.push(norm(self, "post_attention_layernorm", width)?);

        let mut gate = self.clipped(&format!("{layer}.mlp.gate_proj"), inner, width)?;
        gate.push(Step::Gelu { is_exact: false });
        let product = Step::Product([gate, self.clipped(&format!("{layer}.mlp.up_proj"), inner, width)?]);
        let mut feed_forward = vec![norm(self, "pre_feedforward_layernorm", width)?, product];
        feed_forward.extend(self.clipped(&format!("{layer}.mlp.down_proj"), width, inner)?);
        feed_forward.push(norm(self, "post_feedforward_layernorm", width)?);
        Ok(Layer {
            before_attention: norm(self, "input_layernorm", width)?,
            heads: all,
            after_attention,
            feed_forward,
        })
    }

    fn output(&mut self) -> Steps<A> {
        let (width, outputs) = (self.shape.width, self.folder.family.width);
        let merged = width * self.shape.merge.pow(2);
        let first = match self.shape.kind {
            TowerKind::Idefics { .. } => {
                return Ok(vec![
                    self.layer_norm("vision.post_layernorm", width)?,
                    Step::Reshape(vec![merged]),
                    self.linear("connector.modality_projection.proj", outputs, merged)?,
                ]);
            }
            TowerKind::Qwen { .. } => {
                return Ok(vec![
                    self.layer_norm("vision.merger.norm", width)?,
                    Step::Reshape(vec![merged]),
                    self.linear("vision.merger.linear_fc1", merged, merged)?,
                    Step::Gelu { is_exact: true },
                    self.linear("vision.merger.linear_fc2", outputs, merged)?,
                ]);
            }
            TowerKind::Gemma { is_standardized, .. } => {
                let (scale, bias) = match is_standardized {
                    true => (
                        self.floats("vision.std_scale", &[width])?,
                        self.floats("vision.std_bias", &[width])?,
                    ),
                    false => (vec![1.0; width], vec![0.0; width]),
                };
                let shift = scale.iter().zip(bias).map(|(scale, bias)| -bias * scale).collect();
                Step::Pool { scale: scale.iter().map(|scale| scale * (width as f32).sqrt()).collect(), shift }
            }
            TowerKind::Unified { .. } => self.layer_norm("embed_vision.pos_norm", width)?,
        };
        Ok(vec![
            first,
            self.rms_norm(None, width)?,
            self.linear("embed_vision.embedding_projection", outputs, width)?,
        ])
    }

    /// One that takes each patch by itself is a matrix. Says too whether its colours come first, as in PyTorch.
    fn convolution(&mut self, module: &str, inputs: usize) -> Result<(Vec<Step<A>>, bool), A::Error> {
        let (name, outputs) = (format!("{module}.weight"), self.shape.width);
        let shape = self.folder.shape(&name).unwrap_or_default();
        let stored = self.folder.weight(&name, &shape)?.stored.reshaped(&[outputs, inputs]);
        let stored = stored.ok_or_else(|| mismatch(&format!("the tensor `{name}` is {shape:?}")))?;
        let bias = self.folder.bias(module, outputs)?;
        let step = self.place(Projection { weight: Weight::plain(stored), bias, outputs, inputs })?;
        Ok((vec![step], shape.get(1) == Some(&3)))
    }

    fn clipped(&mut self, module: &str, outputs: usize, inputs: usize) -> Steps<A> {
        let linear = self.linear(&format!("{module}.linear"), outputs, inputs)?;
        let TowerKind::Gemma { is_clipped: true, .. } = self.shape.kind else { return Ok(vec![linear]) };
        let bound = |name: &str| Ok::<_, A::Error>(self.floats(&format!("{module}.{name}"), &[])?[0]);
        let before = Step::Clamp([bound("input_min")?, bound("input_max")?]);
        Ok(vec![before, linear, Step::Clamp([bound("output_min")?, bound("output_max")?])])
    }

    fn linear(&mut self, module: &str, outputs: usize, inputs: usize) -> Result<Step<A>, A::Error> {
        self.place(Projection::of(self.folder, module, outputs, inputs)?)
    }

    fn place(&mut self, projection: Projection) -> Result<Step<A>, A::Error> {
        self.arithmetic.linear(self.stage, vec![projection]).map(Step::Linear)
    }

    fn layer_norm(&self, module: &str, width: usize) -> Result<Step<A>, A::Error> {
        let part =
            |name| self.arithmetic.array(&self.floats(&format!("{module}.{name}"), &[width])?, &[width]);
        // There it is PyTorch's default, whatever the config says.
        let epsilon =
            if let TowerKind::Unified { .. } = self.shape.kind { 1e-5 } else { self.shape.norm_epsilon };
        Ok(Step::Norm { scale: part("weight")?, bias: Some(part("bias")?), epsilon: epsilon as f32 })
    }

    /// Without a module, it has no scale.
    fn rms_norm(&self, module: Option<&str>, width: usize) -> Result<Step<A>, A::Error> {
        let scale =
            module.map_or(Ok(vec![1.0; width]), |it| self.floats(&format!("{it}.weight"), &[width]))?;
        let scale = self.arithmetic.array(&scale, &[width])?;
        Ok(Step::Norm { scale, bias: None, epsilon: self.shape.norm_epsilon as f32 })
    }

    fn floats(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, A::Error> {
        Ok(self.folder.weight(name, shape)?.floats()?)
    }
}
