//! Rotary position embeddings, and the ways in which models stretch them.

use std::f64::consts::TAU;

use super::fields::Fields;
use crate::Problem;

#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    pub theta: f64,
    /// The share of each head that rotates.
    pub fraction: f64,
    pub scaling: Scaling,
    /// Under interleaved M-RoPE, how many pairs turn with an image's rows, and how many with its columns.
    pub spatial_pairs: [usize; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scaling {
    None,
    Linear {
        factor: f64,
    },
    Llama3 {
        factor: f64,
        low: f64,
        high: f64,
        original_context: f64,
    },
    Yarn {
        factor: f64,
        fast: f64,
        slow: f64,
        original_context: f64,
        magnitude: f64,
        whole_bounds: bool,
    },
    /// Phi-3's: a divisor for each pair, from one of two lists.
    Long {
        short: Vec<f64>,
        long: Vec<f64>,
        original_context: f64,
        magnitude: f64,
    },
    /// Gemma 4's: only the fastest `share` of the pairs turn.
    Proportional {
        share: f64,
        factor: f64,
    },
    /// A type that we cannot compute, by its name.
    Other(String),
}

impl Rope {
    pub fn plain(theta: f64) -> Self {
        Self { theta, fraction: 1.0, scaling: Scaling::None, spatial_pairs: [0; 2] }
    }

    /// Which of a token's positions a pair turns with: 0 for time, 1 for the row and 2 for the column.
    pub fn axis(&self, pair: usize) -> usize {
        let axis = pair % 3;
        if axis > 0 && pair / 3 < self.spatial_pairs[axis - 1] { axis } else { 0 }
    }

    /// How many of a head's numbers rotate.
    pub fn rotated(&self, head_width: usize) -> usize {
        (head_width as f64 * self.fraction) as usize
    }

    /// Each rotated pair's angle per position, for `width` rotated numbers. `Err` names an unknown type.
    ///
    /// LongRoPE's list depends on the `context` that is served, so that cached keys stay valid as a sequence grows.
    pub fn frequencies(&self, width: usize, context: usize) -> Result<Vec<f64>, &str> {
        let width = width as f64;
        let scaled = |pair: f64| {
            let plain = self.theta.powf(-2.0 * pair / width);
            // Fast pairs keep their speed, slow ones are stretched, and those between are blended.
            let blend = |factor: f64, kept: f64| {
                let kept = kept.clamp(0.0, 1.0);
                plain * (kept + (1.0 - kept) / factor)
            };
            Ok(match self.scaling {
                Scaling::None => plain,
                Scaling::Linear { factor } => plain / factor,
                Scaling::Llama3 { factor, low, high, original_context } => {
                    blend(factor, (original_context * plain / TAU - low) / (high - low).max(f64::EPSILON))
                }
                Scaling::Yarn { factor, fast, slow, original_context, whole_bounds, .. } => {
                    let pair_with =
                        |turns: f64| width * (original_context / (turns * TAU)).log(self.theta) / 2.0;
                    let (first, last) = (pair_with(fast), pair_with(slow));
                    let (first, last) =
                        if whole_bounds { (first.floor(), last.ceil()) } else { (first, last) };
                    let (first, last) = (first.max(0.0), last.min(width - 1.0));
                    blend(factor, 1.0 - (pair - first) / (last - first).max(1e-3))
                }
                Scaling::Long { ref short, ref long, original_context, .. } => {
                    let divisors = if context as f64 > original_context { long } else { short };
                    plain / divisors.get(pair as usize).ok_or("longrope")?
                }
                Scaling::Proportional { share, factor } if pair < (share * width / 2.0).floor() => {
                    plain / factor
                }
                Scaling::Proportional { .. } => 0.0,
                Scaling::Other(ref name) => return Err(name.as_str()),
            })
        };
        (0..width as usize / 2).map(|pair| scaled(pair as f64)).collect()
    }

    /// What the sines and cosines are multiplied by.
    pub fn magnitude(&self) -> f64 {
        match self.scaling {
            Scaling::Yarn { magnitude, .. } | Scaling::Long { magnitude, .. } => magnitude,
            _ => 1.0,
        }
    }

    /// Users turn YaRN on without raising `max_position_embeddings`.
    pub(super) fn context(&self, stated: u32) -> u32 {
        match self.scaling {
            Scaling::Yarn { factor, original_context, .. } => stated.max((factor * original_context) as u32),
            _ => stated,
        }
    }

    pub(super) fn parse(config: Fields, context: u32) -> Result<Self, Problem> {
        let table = config.get("rope_scaling").or(config.get("rope_parameters")).map_or(config, Fields);
        // Models with two kinds of layer have a table for each.
        let table = table.get("full_attention").map_or(table, Fields);
        Self::from_table(table, config, context)
    }

    /// Gemma's sliding layers, which the model's main scaling does not reach.
    pub(super) fn parse_sliding(config: Fields, context: u32) -> Result<Self, Problem> {
        match config.get("rope_parameters").and_then(|tables| Fields(tables).get("sliding_attention")) {
            Some(table) => Self::from_table(Fields(table), Fields(table), context),
            None => Ok(Self::plain(config.positive(&["rope_local_base_freq"])?.unwrap_or(10_000.0))),
        }
    }

    fn from_table(table: Fields, config: Fields, context: u32) -> Result<Self, Problem> {
        let newer = config.get("rope_parameters").map_or(table, Fields);
        let anywhere = |key| {
            let found = [table, newer, config].into_iter().find(|fields| fields.get(key).is_some());
            found.unwrap_or(config).positive(&[key])
        };
        let or = |key, default: f64| Ok::<_, Problem>(anywhere(key)?.unwrap_or(default));
        let factor =
            || anywhere("factor")?.ok_or(Problem::BadConfig("its RoPE scaling has no `factor`".into()));
        let original_context = or("original_max_position_embeddings", context.into())?;

        let mut fraction = or("partial_rotary_factor", 1.0)?;
        let scaling = match table.text("rope_type").or(table.text("type")).unwrap_or("default") {
            // Dynamic scaling changes nothing within the stated context.
            "default" | "dynamic" => Scaling::None,
            "linear" => Scaling::Linear { factor: factor()? },
            "proportional" => Scaling::Proportional {
                share: std::mem::replace(&mut fraction, 1.0),
                factor: or("factor", 1.0)?,
            },
            "llama3" => Scaling::Llama3 {
                factor: factor()?,
                low: or("low_freq_factor", 1.0)?,
                high: or("high_freq_factor", 4.0)?,
                original_context,
            },
            // Early Phi-3 configs call it by the other two names.
            "longrope" | "su" | "yarn" if table.get("long_factor").is_some() => {
                let stretch = or("factor", f64::from(context) / original_context)?.max(1.0);
                Scaling::Long {
                    short: table.positives("short_factor")?,
                    long: table.positives("long_factor")?,
                    original_context,
                    magnitude: or("attention_factor", (1.0 + stretch.log(original_context)).sqrt())?,
                }
            }
            "longrope" => return Err(Problem::BadConfig("its RoPE scaling has no `long_factor`".into())),
            "yarn" => {
                let factor = or("factor", f64::from(context) / original_context)?;
                Scaling::Yarn {
                    factor,
                    fast: or("beta_fast", 32.0)?,
                    slow: or("beta_slow", 1.0)?,
                    original_context,
                    magnitude: or("attention_factor", yarn_magnitude(table, factor))?,
                    whole_bounds: table.flag("truncate")?.unwrap_or(true),
                }
            }
            other => Scaling::Other(other.to_owned()),
        };
        let sections = [table, newer, config].into_iter().find_map(|it| it.get("mrope_section"));
        let spatial_pairs =
            [1, 2].map(|axis| sections.and_then(|it| it[axis].as_u64()).unwrap_or(0) as usize);
        Ok(Self { theta: or("rope_theta", 10_000.0)?, fraction, scaling, spatial_pairs })
    }
}

fn yarn_magnitude(table: Fields, factor: f64) -> f64 {
    let grown = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
    let weight = |key| table.positive(&[key]).ok().flatten();
    match (weight("mscale"), weight("mscale_all_dim")) {
        (Some(rotated), Some(all)) => grown(rotated) / grown(all),
        _ => grown(1.0),
    }
}
