//! A checkpoint's vision tower, as its config and its image processor describe it.

use std::path::Path;

use serde_json::Value;

use super::Config;
use super::fields::Fields;
use crate::{FileError, Problem, read};

/// The later wins.
pub const PROCESSOR_FILES: [&str; 2] = ["preprocessor_config.json", "processor_config.json"];

#[derive(Clone, Debug, PartialEq)]
pub struct Tower {
    pub kind: TowerKind,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub head_width: usize,
    pub feed_forward_width: usize,
    pub norm_epsilon: f64,
    /// The pixels along a patch's side.
    pub patch: usize,
    /// The patches along the side of one token's square.
    pub merge: usize,
    /// Of each colour, from 0 to 1.
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
    /// Where its patches turn by their row and column.
    pub rope_theta: Option<f64>,
    /// The tokens before and after an image. SmolVLM spells its own.
    pub frame: Option<[u32; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TowerKind {
    /// SmolVLM's SigLIP. It sees square tiles of `tile` pixels, from an image scaled to `longest_edge`.
    Idefics { tile: usize, longest_edge: Option<usize> },
    /// An image keeps its size, within these counts of pixels.
    Qwen { least_pixels: usize, most_pixels: usize, frames: usize, positions: usize },
    /// An image is scaled to about `tokens`.
    Gemma { tokens: usize, positions: usize, is_clipped: bool, is_standardized: bool },
    /// As `Gemma`, but each patch is a token, and goes to the language model with no encoder between.
    Unified { tokens: usize, positions: usize },
}

impl Tower {
    /// `None` if the config has none that Drover runs.
    pub fn read(folder: &Path, config: &Config) -> Result<Option<Self>, FileError> {
        let Some(vision) = Fields(&config.outer).get("vision_config") else { return Ok(None) };
        let mut processor = serde_json::Map::new();
        for name in PROCESSOR_FILES {
            let file = read::json(&folder.join(name))?.unwrap_or_default();
            processor.extend(
                file.get("image_processor").unwrap_or(&file).as_object().cloned().unwrap_or_default(),
            );
        }
        Self::of(config, Fields(vision), Fields(&Value::Object(processor)))
            .map_err(|problem| problem.at(&folder.join("config.json")))
    }

    fn of(config: &Config, vision: Fields, processor: Fields) -> Result<Option<Self>, Problem> {
        let outer = Fields(&config.outer);
        let size = |fields: Fields, keys: &[&str], default: u32| {
            Ok::<_, Problem>(fields.size(keys)?.filter(|&size| size > 0).unwrap_or(default) as usize)
        };
        let own = |key, default| size(vision, &[key], default);
        let edge = |table, key, default| size(Fields(&processor.0[table]), &[key], default);
        let token = |key, default| Ok::<_, Problem>(outer.size(&[key])?.unwrap_or(default));
        let theta =
            |default| Ok(Fields(&vision.0["rope_parameters"]).positive(&["rope_theta"])?.or(Some(default)));
        let colours =
            |key: &str| [0, 1, 2].map(|index| processor.0[key][index].as_f64().unwrap_or(0.5) as f32);

        let is_gemma = config.architecture.starts_with("gemma4");
        let (width, heads) = match is_gemma {
            true => (own("hidden_size", 768)?, own("num_attention_heads", 12)?),
            false => (own("hidden_size", 1152)?, size(vision, &["num_heads", "num_attention_heads"], 16)?),
        };
        let tokens = size(processor, &["max_soft_tokens"], 280)?;
        let common = |kind| {
            Ok::<_, Problem>(Self {
                kind,
                layers: size(vision, &["depth", "num_hidden_layers"], if is_gemma { 16 } else { 12 })?,
                width,
                heads,
                head_width: width / heads,
                feed_forward_width: own("intermediate_size", 3072)?,
                norm_epsilon: vision.positive(&["layer_norm_eps", "rms_norm_eps"])?.unwrap_or(1e-6),
                patch: own("patch_size", 16)?,
                merge: own("pooling_kernel_size", 3)?,
                mean: colours("image_mean"),
                deviation: colours("image_std"),
                rope_theta: None,
                frame: Some([token("boi_token_id", 255_999)?, token("eoi_token_id", 258_882)?]),
            })
        };
        let tower = match config.architecture.as_str() {
            "idefics3" | "smolvlm" => {
                let tile = own("image_size", 224)?;
                let splits = processor.flag("do_image_splitting")? != Some(false);
                let longest_edge = splits.then_some(edge("size", "longest_edge", 4 * tile as u32)?);
                let merge = size(outer, &["scale_factor"], 2)?;
                Self { merge, frame: None, ..common(TowerKind::Idefics { tile, longest_edge })? }
            }
            "qwen3_5" | "qwen3_5_moe" => Self {
                merge: own("spatial_merge_size", 2)?,
                rope_theta: theta(10_000.0)?,
                frame: Some([
                    token("vision_start_token_id", 248_053)?,
                    token("vision_end_token_id", 248_054)?,
                ]),
                ..common(TowerKind::Qwen {
                    least_pixels: size(
                        processor,
                        &["min_pixels"],
                        edge("size", "shortest_edge", 1 << 16)? as u32,
                    )?,
                    most_pixels: size(
                        processor,
                        &["max_pixels"],
                        edge("size", "longest_edge", 1 << 24)? as u32,
                    )?,
                    frames: own("temporal_patch_size", 2)?,
                    positions: own("num_position_embeddings", 2304)?,
                })?
            },
            "gemma4" => Self {
                head_width: own("head_dim", 64)?,
                rope_theta: theta(100.0)?,
                mean: [0.5; 3],
                deviation: [0.5; 3],
                ..common(TowerKind::Gemma {
                    tokens,
                    positions: own("position_embedding_size", 10_240)?,
                    is_clipped: vision.flag("use_clipped_linears")? == Some(true),
                    is_standardized: vision.flag("standardize")? == Some(true),
                })?
            },
            "gemma4_unified" => {
                let tower = common(TowerKind::Unified { tokens, positions: own("mm_posemb_size", 1120)? })?;
                let (width, patch) = (own("mm_embed_dim", 3840)?, tower.patch * tower.merge);
                Self { layers: 0, width, patch, merge: 1, mean: [0.0; 3], deviation: [1.0; 3], ..tower }
            }
            _ => return Ok(None),
        };
        if let Some(name) = ["hidden_act", "hidden_activation"].into_iter().find_map(|key| vision.text(key))
            && !["gelu_pytorch_tanh", "gelu_new"].contains(&name)
        {
            return Err(Problem::Unsupported(format!("the activation `{name}` in its vision tower")));
        }
        match tower.is_workable() {
            true => Ok(Some(tower)),
            false => Err(Problem::BadConfig(format!("it describes no workable vision tower: {tower:?}"))),
        }
    }

    /// The pixels along the side of one token's square.
    pub fn token_side(&self) -> usize {
        self.patch * self.merge
    }

    fn is_workable(&self) -> bool {
        let side = self.token_side();
        let fits = match self.kind {
            TowerKind::Idefics { tile, .. } => tile <= 2048 && tile.is_multiple_of(side),
            TowerKind::Qwen { least_pixels, most_pixels, frames, .. } => {
                least_pixels <= most_pixels && frames <= 8
            }
            TowerKind::Gemma { tokens, positions, .. } | TowerKind::Unified { tokens, positions } => {
                tokens <= 4096 && tokens * self.merge <= positions
            }
        };
        let turns = self.rope_theta.is_none() || self.head_width.is_multiple_of(4);
        fits && turns && side <= 256 && self.head_width > 0 && self.deviation.iter().all(|it| *it > 0.0)
    }
}
