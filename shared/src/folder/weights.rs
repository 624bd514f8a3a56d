//! Where each tensor lies in a model's safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::weights::{product, sum};
use crate::{FileError, Problem, Shard, read};

pub const INDEX: &str = "model.safetensors.index.json";
const SINGLE: &str = "model.safetensors";

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Tensors whose bytes are all present.
#[derive(Clone, Debug, Default)]
pub struct Weights {
    pub tensors: BTreeMap<String, Tensor>,
    /// Of the files.
    pub size_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub file: Arc<Path>,
    pub offset: u64,
    pub bytes: u64,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dtype {
    F32,
    F16,
    Bf16,
    /// FP8.
    E4m3,
    /// A power of two, or packed numbers.
    U8,
    /// Packed numbers.
    U32,
    Other(String),
}

impl Dtype {
    pub fn bytes(&self) -> Option<usize> {
        match self {
            Self::F32 | Self::U32 => Some(4),
            Self::F16 | Self::Bf16 => Some(2),
            Self::E4m3 | Self::U8 => Some(1),
            Self::Other(_) => None,
        }
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    /// As a file spells it.
    pub fn name(&self) -> &str {
        match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
            Self::E4m3 => "F8_E4M3",
            Self::U8 => "U8",
            Self::U32 => "U32",
            Self::Other(name) => name,
        }
    }

    fn named(name: String) -> Self {
        let known = [Self::F32, Self::F16, Self::Bf16, Self::E4m3, Self::U8, Self::U32];
        match name.as_str() {
            "F8_E8M0" => Self::U8,
            _ => known.into_iter().find(|it| it.name() == name).unwrap_or(Self::Other(name)),
        }
    }
}

impl Weights {
    /// Reads the headers of a model's folder, sharded or not.
    pub fn open(folder: &Path) -> Result<Self, FileError> {
        let names = file_names(folder)?;
        let mut weights = Self::default();
        for name in &names {
            let path = folder.join(name);
            let shard = Self::open_file(&path).map_err(|error| match error.problem {
                Problem::Missing if name == SINGLE => Problem::Lacks(SINGLE).at(folder),
                Problem::Missing => Problem::MissingShard { count: names.len() }.at(&path),
                _ => error,
            })?;
            weights.size_bytes = sum([weights.size_bytes, shard.size_bytes]);
            weights.tensors.extend(shard.tensors);
        }
        Ok(weights)
    }

    pub fn open_file(path: &Path) -> Result<Self, FileError> {
        let (file, length) = read::open(path)?;
        read_header(file, length, path.into()).map_err(|problem| problem.at(path))
    }
}

/// The files that the text of an index names.
pub fn shards_in_index(text: &str) -> Result<BTreeSet<String>, Problem> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = serde_json::from_str(text).map_err(|error| Problem::BadConfig(error.to_string()))?;
    let names: BTreeSet<String> = index.weight_map.into_values().collect();
    match names.iter().find(|name| name.contains(['/', '\\']) || name.starts_with('.')) {
        Some(name) => Err(Problem::BadConfig(format!("it names {name:?}, which is not a file beside it"))),
        None if names.is_empty() => Err(Problem::BadConfig("it names no files".into())),
        None => Ok(names),
    }
}

fn file_names(folder: &Path) -> Result<BTreeSet<String>, FileError> {
    let mut names = read::names(folder)?;
    names.retain(|name| name.ends_with(".safetensors") && !name.starts_with("adapter"));
    // As in transformers, a single file wins over an index, which converters often leave stale.
    if names.iter().any(|name| name == SINGLE) {
        return Ok([SINGLE.to_owned()].into());
    }
    let index = folder.join(INDEX);
    if let Some(text) = read::text(&index)? {
        let indexed = shards_in_index(&text).map_err(|problem| problem.at(&index))?;
        return Ok(shards_to_use(indexed, &names.iter().map(String::as_str).collect()));
    }
    match names.iter().find_map(|name| Shard::parse(name)) {
        Some(shard) => Ok(shard.all().collect()),
        None if names.is_empty() => Err(Problem::Lacks(SINGLE).at(folder)),
        None => Ok(names.into_iter().collect()),
    }
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

fn read_header(mut source: impl Read, length: u64, file: Arc<Path>) -> Result<Weights, Problem> {
    let present = |needed| if needed > length { Err(Problem::CutOff { length, needed }) } else { Ok(()) };
    let unreadable = |error: std::io::Error| Problem::Unreadable(error.to_string());
    present(8)?;
    let mut size = [0; 8];
    source.read_exact(&mut size).map_err(unreadable)?;
    let size = u64::from_le_bytes(size);
    if size > MAX_HEADER_BYTES {
        return Err(Problem::Damaged(format!(
            "its header claims {size} bytes, and the limit is {MAX_HEADER_BYTES}"
        )));
    }
    let start = 8 + size;
    present(start)?;
    let mut text = Vec::new();
    source.take(size).read_to_end(&mut text).map_err(unreadable)?;
    let entries: BTreeMap<String, &RawValue> = serde_json::from_slice(&text)
        .map_err(|error| Problem::Damaged(format!("its header is not valid JSON ({error})")))?;

    let mut tensors = BTreeMap::new();
    for (name, entry) in entries.into_iter().filter(|(name, _)| name != "__metadata__") {
        let tensor =
            locate(entry, start, &file).map_err(|why| Problem::Damaged(format!("tensor {name:?}: {why}")))?;
        tensors.insert(name, tensor);
    }
    // Adding the sizes too refuses tensors that overlap, which could claim more memory than the file has bytes.
    let end = tensors.values().map(|tensor| sum([tensor.offset, tensor.bytes])).max().unwrap_or(0);
    present(end.max(sum(tensors.values().map(|tensor| tensor.bytes))))?;
    Ok(Weights { tensors, size_bytes: length })
}

fn locate(entry: &RawValue, start: u64, file: &Arc<Path>) -> Result<Tensor, String> {
    let Entry { dtype, shape, data_offsets: (from, to) } =
        serde_json::from_str(entry.get()).map_err(|error| error.to_string())?;
    let bytes = to.checked_sub(from).ok_or("it ends before it begins")?;
    let dtype = Dtype::named(dtype);
    let values = product(shape.iter().map(|&size| size as u64));
    if dtype.bytes().is_some_and(|width| product([values, width as u64]) != bytes) {
        return Err(format!("its shape {shape:?} does not fit its {bytes} bytes"));
    }
    Ok(Tensor { file: Arc::clone(file), offset: sum([start, from]), bytes, dtype, shape })
}

/// Some conversions keep the original's index beside shards of their own. Then the complete set that is there wins.
pub fn shards_to_use(indexed: BTreeSet<String>, present: &BTreeSet<&str>) -> BTreeSet<String> {
    let is_complete = |set: &BTreeSet<String>| set.iter().all(|name| present.contains(name.as_str()));
    if is_complete(&indexed) {
        return indexed;
    }
    let mut sets = present.iter().filter_map(|name| Shard::parse(name)).map(|shard| shard.all().collect());
    sets.find(is_complete).unwrap_or(indexed)
}
