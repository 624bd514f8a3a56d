//! How a folder's model turns a text into one vector or score, as the files of sentence-transformers say.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::Config;
use super::fields::Fields;
use crate::{FileError, Problem, read};

const MODULES: &str = "modules.json";
const SETTINGS: &str = "sentence_bert_config.json";

/// These cannot generate text, so they are embedding models even without `modules.json`.
const ENCODERS: [&str; 8] =
    ["bert", "roberta", "xlm-roberta", "camembert", "mpnet", "distilbert", "modernbert", "nomic_bert"];

/// Each pooling with its name in new configs and its flag in old ones, in the order in which flags are joined.
const POOLINGS: [(Pooling, &str, &str); 6] = [
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::SumOverRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Embedding {
    /// Their results are joined end to end. Empty if the folder does not say.
    pub pooling: Vec<Pooling>,
    pub normalize: bool,
    /// A head that takes the place of pooling, in a reranker.
    pub classifier: Option<Classifier>,
    pub lowercase: bool,
    /// The longest input that the model is meant for.
    pub max_tokens: u32,
    /// The longest that it has positions for.
    pub positions: u32,
    /// RoBERTa and its kin count positions from after the padding token's id.
    pub first_position: u32,
    /// Something that changes the vector and is not described above, such as a `Dense` module.
    pub unsupported: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classifier {
    /// Whether the score is the logit's sigmoid, as it is unless the config says otherwise.
    pub sigmoid: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    First,
    Max,
    Mean,
    /// The sum, over the square root of the length.
    SumOverRoot,
    /// Each token weighs as much as its position, counted from one.
    WeightedMean,
    Last,
}

#[derive(Deserialize)]
struct Module {
    #[serde(default)]
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Embedding {
    /// `None` for a model that generates text.
    pub fn read(folder: &Path, config: &Config) -> Result<Option<Self>, FileError> {
        let architecture = config.architecture.as_str();
        let mut this = Self::default();
        this.read_modules(folder)?;
        if this.pooling.is_empty() {
            this.classifier = with_fields(&folder.join("config.json"), |fields| Ok(classifier(fields)))?;
        }
        if this.pooling.is_empty() && this.classifier.is_none() && !ENCODERS.contains(&architecture) {
            return Ok(None);
        }
        with_fields(&folder.join("config.json"), |fields| {
            if ["roberta", "xlm-roberta", "camembert", "mpnet"].contains(&architecture) {
                this.first_position = fields.size(&["pad_token_id"])?.unwrap_or(1) + 1;
            }
            if let Some(kind) = fields.text("position_embedding_type").filter(|&kind| kind != "absolute") {
                this.unsupported = Some(format!("the position type `{kind}`"));
            }
            Ok(())
        })?;
        this.positions = config.trained_context.saturating_sub(this.first_position);
        // A tokenizer without a limit states 1e30.
        let of_tokenizer = with_fields(&folder.join("tokenizer_config.json"), |fields| {
            Ok(fields.size(&["model_max_length"]).ok().flatten())
        })?;
        let stated = with_fields(&folder.join(SETTINGS), |fields| {
            this.lowercase = fields.flag("do_lower_case")?.unwrap_or(false);
            fields.size(&["max_seq_length"])
        })?;
        this.max_tokens =
            stated.or(of_tokenizer).filter(|&most| most > 0).unwrap_or(u32::MAX).min(this.positions);
        Ok(Some(this))
    }

    /// Whether [`Embedding::read`] may want this file of a repository.
    pub fn reads(path: &str) -> bool {
        let is_pooling = |folder: &str| folder.ends_with("Pooling") && !folder.contains('/');
        [MODULES, SETTINGS].contains(&path) || path.strip_suffix("/config.json").is_some_and(is_pooling)
    }

    fn read_modules(&mut self, folder: &Path) -> Result<(), FileError> {
        let list = folder.join(MODULES);
        let Some(text) = read::text(&list)? else { return Ok(()) };
        let invalid = |reason: String| Problem::BadConfig(reason).at(&list);
        let modules: Vec<Module> = serde_json::from_str(&text).map_err(|error| invalid(error.to_string()))?;
        for Module { path, class } in modules {
            match class.rsplit('.').next().unwrap_or_default() {
                "Transformer" => {}
                "Normalize" => self.normalize = true,
                "Pooling" if path.contains(['/', '\\']) || path.starts_with('.') => {
                    return Err(invalid(format!("it names {path:?}, which is not a folder beside it")));
                }
                "Pooling" => {
                    let config = folder.join(path).join("config.json");
                    let json = read::json(&config)?;
                    let json =
                        json.ok_or_else(|| Problem::Lacks("config.json for its pooling").at(folder))?;
                    self.pooling = pooling(Fields(&json)).map_err(|problem| problem.at(&config))?;
                }
                other => self.unsupported = Some(format!("the module `{other}`")),
            }
        }
        Ok(())
    }
}

fn classifier(fields: Fields) -> Option<Classifier> {
    let class = fields.get("architectures")?.get(0)?.as_str()?;
    let stated = fields.get("sentence_transformers").and_then(|it| Fields(it).text("activation_fn"));
    let activation = stated.or(fields.text("sbert_ce_default_activation_function"));
    let sigmoid = !activation.is_some_and(|name| name.ends_with("Identity"));
    class.ends_with("ForSequenceClassification").then_some(Classifier { sigmoid })
}

fn pooling(fields: Fields) -> Result<Vec<Pooling>, Problem> {
    let named = |name: &Value| {
        let found = POOLINGS.iter().find(|(_, known, _)| name == known).map(|(pooling, ..)| *pooling);
        found.ok_or_else(|| Problem::BadConfig(format!("{:.40} is not a pooling mode", name.to_string())))
    };
    let flagged = POOLINGS.iter().filter(|(.., flag)| fields.get(flag) == Some(&Value::Bool(true)));
    let modes: Vec<Pooling> = match fields.get("pooling_mode") {
        Some(Value::Array(names)) => names.iter().map(named).collect::<Result<_, _>>()?,
        Some(name) => vec![named(name)?],
        None => flagged.map(|(pooling, ..)| *pooling).collect(),
    };
    if !(1..=POOLINGS.len()).contains(&modes.len()) {
        return Err(Problem::BadConfig(format!("it names {} pooling modes", modes.len())));
    }
    Ok(modes)
}

/// A file that is absent has no fields.
fn with_fields<T>(path: &Path, take: impl FnOnce(Fields) -> Result<T, Problem>) -> Result<T, FileError> {
    take(Fields(&read::json(path)?.unwrap_or_default())).map_err(|problem| problem.at(path))
}
