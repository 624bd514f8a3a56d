//! Which of a repository's GGUF files a name means. The same rules serve the hub and the cache.

use std::collections::BTreeMap;

use drover_shared::{Shard, gguf};

use super::Error;

/// For a name without a quantization, best first: near four bits, then larger, then smaller.
const PREFERRED: [&str; 20] = [
    "Q4_K_M",
    "Q4_K_XL",
    "Q4_K_L",
    "Q4_K",
    "MXFP4",
    "MXFP4_MOE",
    "Q4_K_S",
    "IQ4_XS",
    "IQ4_NL",
    "Q4_0",
    "Q4_1",
    "Q5_K_M",
    "Q5_K_S",
    "Q5_0",
    "Q6_K",
    "Q8_0",
    "Q3_K_M",
    "F16",
    "FP16",
    "BF16",
];

/// One GGUF model, in one file or several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Variant {
    /// What follows the colon: the quantization, or the file's name where that is not enough.
    pub tag: String,
    /// The first, if sharded.
    pub path: String,
    stem: String,
    quant: Option<String>,
}

impl Variant {
    /// The paths of all its shards.
    pub fn paths(&self) -> Vec<String> {
        Shard::parse(&self.path).map_or_else(|| vec![self.path.clone()], |shard| shard.all().collect())
    }
}

pub(super) fn variants<'a>(paths: impl IntoIterator<Item = &'a str>) -> Vec<Variant> {
    let mut by_stem = BTreeMap::new();
    for path in paths.into_iter().filter(|path| gguf::is_model_name(path)) {
        match Shard::parse(path) {
            // Where a model is published both whole and split, take it whole.
            Some(shard) => drop(by_stem.entry(shard.stem).or_insert_with(|| shard.all().take(1).collect())),
            None => drop(by_stem.insert(&path[..path.len() - ".gguf".len()], path.to_owned())),
        }
    }
    let mut uses = BTreeMap::new();
    for quant in by_stem.keys().filter_map(|stem| quant_in(stem)) {
        *uses.entry(quant).or_insert(0) += 1;
    }
    let variant = |(stem, path): (&str, String)| {
        let quant = quant_in(stem);
        let stem =
            stem.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c), "-");
        let tag = quant.clone().filter(|quant| uses.get(quant) == Some(&1)).unwrap_or_else(|| stem.clone());
        Variant { tag, path, stem, quant }
    };
    by_stem.into_iter().map(variant).collect()
}

/// The variant that `wanted`, in upper case, names. Without it, the best for most people.
pub(super) fn pick<'a>(repo: &str, all: &'a [Variant], wanted: Option<&str>) -> Result<&'a Variant, Error> {
    let bare = |variant: &'a Variant| variant.quant.as_deref().map(|quant| quant.trim_start_matches("UD-"));
    let having = |test: &dyn Fn(&'a Variant) -> bool| {
        Some(all.iter().filter(|variant| test(variant)).collect::<Vec<_>>()).filter(|found| !found.is_empty())
    };
    let named = |name: &str| {
        having(&|variant| variant.quant.as_deref() == Some(name))
            .or_else(|| having(&|variant| bare(variant) == Some(name)))
            .or_else(|| having(&|variant| variant.stem == name.trim_end_matches(".GGUF")))
    };
    let found = match wanted {
        Some(name) => named(name),
        None => PREFERRED.into_iter().find_map(named).or_else(|| having(&|_| true)),
    };
    let repo = repo.to_owned();
    match found.as_deref() {
        Some([only]) => Ok(only),
        Some(several) => Err(Error::Ambiguous { repo, choices: tags(several.iter().copied()) }),
        None => Err(Error::NoSuchQuant { repo, quant: wanted.unwrap_or("any").into(), available: tags(all) }),
    }
}

/// As many as a message can hold.
fn tags<'a>(variants: impl IntoIterator<Item = &'a Variant>) -> Vec<String> {
    variants.into_iter().take(40).map(|variant| variant.tag.clone()).collect()
}

/// The last quantization that a path spells, with Unsloth's `UD-` if it has one.
fn quant_in(stem: &str) -> Option<String> {
    let stem = stem.to_ascii_uppercase();
    let words: Vec<&str> = stem.split(['-', '.', '/', ' ']).collect();
    words.iter().enumerate().rev().find_map(|(index, word)| {
        let mut endings = std::iter::successors(Some(*word), |word| Some(word.split_once('_')?.1));
        let quant = endings.find(|ending| is_quant(ending))?;
        Some(if words[..index].last() == Some(&"UD") { format!("UD-{quant}") } else { quant.to_owned() })
    })
}

fn is_quant(word: &str) -> bool {
    let first = word.split('_').next().unwrap_or(word);
    let bits = ["IQ", "TQ", "Q"].iter().find_map(|prefix| first.strip_prefix(prefix));
    matches!(bits.map(str::as_bytes), Some([b'1'..=b'8']))
        || ["F16", "FP16", "BF16", "F32", "FP32", "MXFP4", "NVFP4"].contains(&first)
}
