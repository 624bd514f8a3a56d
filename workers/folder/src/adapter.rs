//! A PEFT LoRA: what it changes in each weight. The arithmetic is the engine's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use drover_shared::Problem;
use drover_shared::folder::{self, ADAPTER_CONFIG, Weights};
use serde_json::Value;

use crate::error::{Error, Result, invalid};
use crate::names::canonical;
use crate::source::HEAD;
use crate::{LowRank, Weight};

const WEIGHTS: &str = "adapter_model.safetensors";

/// Each of these changes the arithmetic in a way that we do not follow.
const UNSUPPORTED_OPTIONS: [&str; 13] = [
    "alora_invocation_tokens",
    "alpha_pattern",
    "arrow_config",
    "ensure_weight_tying",
    "fan_in_fan_out",
    "layer_replication",
    "lora_bias",
    "megatron_config",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_dora",
    "use_qalora",
];

pub struct Adapter {
    folder: PathBuf,
    alpha: f64,
    rank_stabilized: bool,
    /// By the name of the model's tensor.
    changes: BTreeMap<String, Change>,
}

#[derive(Default)]
struct Change {
    /// A whole new tensor, as `modules_to_save` leaves.
    replacement: Option<folder::Tensor>,
    down: Option<folder::Tensor>,
    up: Option<folder::Tensor>,
}

impl Adapter {
    /// Reads the config and the header, and checks that every tensor has a place in the model.
    pub fn open(folder: &Path, has: impl Fn(&str) -> bool) -> Result<Self> {
        let config = read_config(folder)?;
        let alpha = config["lora_alpha"].as_f64().ok_or_else(|| {
            Problem::BadConfig("`lora_alpha` must be a number".into()).at(&folder.join(ADAPTER_CONFIG))
        })?;
        let weights = Weights::open_file(&folder.join(WEIGHTS)).map_err(|error| match error.problem {
            Problem::Missing => unsupported(folder, &format!("has no {WEIGHTS}")),
            _ => error.into(),
        })?;

        let mut changes = BTreeMap::<String, Change>::new();
        for (name, tensor) in weights.tensors {
            let short = canonical(name.trim_start_matches("base_model.model.")).replace(".base_layer.", ".");
            let target = short.replace(".lora_A.", ".").replace(".lora_B.", ".");
            if target.contains(".lora_") {
                return Err(unsupported(
                    folder,
                    &format!("has `{name}`, a kind of tensor that cannot be merged"),
                ));
            }
            if !has(&target) && target != HEAD {
                return Err(mismatch(folder, &format!("it changes `{target}`, which the model lacks")));
            }
            let change = changes.entry(target).or_default();
            let slot = if short.contains(".lora_A.") {
                &mut change.down
            } else if short.contains(".lora_B.") {
                &mut change.up
            } else {
                &mut change.replacement
            };
            *slot = Some(tensor);
        }
        if changes.is_empty() {
            return Err(Problem::Damaged("it holds no tensors".into()).at(&folder.join(WEIGHTS)).into());
        }
        Ok(Self { folder: folder.to_owned(), alpha, rank_stabilized: is_set(&config["use_rslora"]), changes })
    }

    pub fn changes(&self, name: &str) -> bool {
        self.changes.contains_key(name)
    }

    /// Applies the change to `name`, if there is one, to a weight of this shape.
    pub fn apply(&self, name: &str, shape: &[usize], weight: Weight) -> Result<Weight> {
        let Some(change) = self.changes.get(name) else { return Ok(weight) };
        let misfit =
            || mismatch(&self.folder, &format!("its change to `{name}` does not fit the shape {shape:?}"));
        let weight = match &change.replacement {
            Some(replacement) if replacement.shape != shape => return Err(misfit()),
            Some(replacement) => Weight::plain(replacement.clone()),
            None => weight,
        };
        let (up, down) = match (&change.up, &change.down) {
            (Some(up), Some(down)) => (up, down),
            (None, None) => return Ok(weight),
            _ => return Err(misfit()),
        };
        // Each tensor's own rank is used, which covers `rank_pattern`.
        let rank = match (up.shape.as_slice(), down.shape.as_slice()) {
            (&[rows, rank @ (1..)], &[inner, columns]) if rank == inner && shape == [rows, columns] => {
                rank as f64
            }
            _ => return Err(misfit()),
        };
        let scale = self.alpha / if self.rank_stabilized { rank.sqrt() } else { rank };
        Ok(Weight {
            low_rank: Some(LowRank { down: down.clone().into(), up: up.clone().into(), scale }),
            ..weight
        })
    }
}

fn read_config(folder: &Path) -> Result<Value> {
    let Some(config) = folder::adapter_config(folder)? else {
        return Err(invalid(format!(
            "the adapter {} is not a folder with {ADAPTER_CONFIG}; give the folder that PEFT saved \
             (a GGUF adapter needs a GGUF model)",
            folder.display()
        )));
    };
    if let Some(kind) = config["peft_type"].as_str().filter(|kind| *kind != "LORA") {
        return Err(unsupported(folder, &format!("is of type {kind}, and only LORA is supported")));
    }
    if let Some(option) = UNSUPPORTED_OPTIONS.iter().find(|option| is_set(&config[option])) {
        return Err(unsupported(folder, &format!("uses `{option}`, which is not supported")));
    }
    // The others, such as PiSSA, train against a changed copy of the base model.
    let keeps_base = |method: &&str| ["gaussian", "eva", "orthogonal"].contains(method);
    if let Some(method) = config["init_lora_weights"].as_str().filter(|method| !keeps_base(method)) {
        return Err(unsupported(folder, &format!("began with `{method}`, which changes the base model")));
    }
    Ok(config)
}

fn is_set(option: &Value) -> bool {
    match option {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        _ => true,
    }
}

fn unsupported(folder: &Path, what: &str) -> Error {
    let remedy = "merge it with PEFT's `merge_and_unload`, and load the saved model";
    invalid(format!("the adapter {} {what}; {remedy}", folder.display()))
}

fn mismatch(folder: &Path, why: &str) -> Error {
    let remedy = format!("use the base model that its {ADAPTER_CONFIG} names");
    invalid(format!("the adapter {} is not for this model: {why}; {remedy}", folder.display()))
}
