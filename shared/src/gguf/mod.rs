//! GGUF files: their headers, shards and weights.

mod header;
mod projector;
mod types;
mod weights;

use std::collections::HashMap;
use std::io::{BufReader, Cursor};
use std::path::{Path, PathBuf};

pub(crate) use self::header::Header;
pub use self::projector::{check_projector, choose_projector, projector_beside};
use crate::{DEFAULT_CONTEXT, FileError, Format, ModelFiles, Problem, Shard, read};

pub(crate) const MAGIC: &[u8] = b"GGUF";
const ARCHITECTURE: &str = "general.architecture";

/// The architecture that the first bytes of a file name. Writers put it first, so a few kilobytes do.
pub fn architecture(start: &[u8]) -> Option<String> {
    let mut header = Header::default();
    // Running off the end is expected; what was read until then stands.
    let _ = header.read(Cursor::new(start), start.len() as u64);
    header.text(ARCHITECTURE).map(str::to_owned)
}

/// Whether a file's name is a GGUF model's, and not that of a file published beside one.
pub fn is_model_name(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let companion = name.contains("mmproj")
        || name.ends_with("imatrix.gguf")
        || ["imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"].iter().any(|start| name.starts_with(start))
        || path.rsplit('/').nth(1).is_some_and(|folder| folder.eq_ignore_ascii_case("mtp"));
    has_extension(&name) && !companion
}

pub(crate) fn has_extension(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("gguf"))
}

/// Recognizes what is often mistaken for a model.
pub(crate) fn lookalike(start: &[u8]) -> Option<Problem> {
    if [b"lmgg", b"fmgg", b"tjgg"].iter().any(|magic| start.starts_with(*magic)) {
        Some(Problem::Unsupported("the old GGML format".into()))
    } else if start.trim_ascii_start().starts_with(b"<") {
        Some(Problem::Damaged("it holds a web page, as a failed download leaves".into()))
    } else {
        None
    }
}

pub(crate) fn inspect(path: &Path) -> Result<ModelFiles, FileError> {
    let paths = shards(path);
    let count = paths.len();
    let first = paths.first().map_or(path, PathBuf::as_path);
    let open = |path: &Path| match read_header(path) {
        Err(error) if error.is_missing() && count > 1 => Err(Problem::MissingShard { count }.at(path)),
        header => header,
    };

    let mut model = open(first)?;
    let architecture = check_is_model(&model).map_err(|problem| problem.at(first))?;
    check_place(&model, 0, count).map_err(|problem| problem.at(first))?;
    for (index, path) in paths.iter().enumerate().skip(1) {
        let shard = open(path)?;
        check_place(&shard, index, count).and_then(|()| model.absorb(shard)).map_err(|p| p.at(path))?;
    }
    if model.tensors.is_empty() {
        return Err(Problem::NotAModel("it holds no weights".into()).at(first));
    }
    if model.number("split.tensors.count").is_some_and(|total| total != model.tensors.len() as u64) {
        return Err(Problem::Damaged("its shards come from different models".into()).at(first));
    }

    let context = model.number(&format!("{architecture}.context_length")).filter(|&tokens| tokens > 0);
    Ok(ModelFiles {
        format: Format::Gguf,
        path: first.to_owned(),
        size_bytes: model.length,
        parameters: crate::sum(model.tensors.iter().map(|tensor| tensor.values)),
        quantization: model.number("general.file_type").and_then(types::file_type).map(Into::into),
        trained_context: context.map_or(DEFAULT_CONTEXT, |tokens| tokens.try_into().unwrap_or(u32::MAX)),
        weights: weights::of(&model, &architecture).map_err(|problem| problem.at(first))?,
        tied_bytes: weights::tied_bytes(&model),
        heads: weights::heads(&model),
        task: weights::task(&model, &architecture),
        has_tower: false,
        architecture,
    })
}

/// Those of a model or an adapter, by name. None if the file cannot be read.
pub fn chat_templates(path: &Path) -> HashMap<String, String> {
    let header = read_header(path).unwrap_or_default();
    header::TEMPLATES
        .iter()
        .filter_map(|&(name, key)| Some((name.into(), header.text(key)?.into())))
        .collect()
}

/// False too if the file cannot be read.
pub fn has_tensor(path: &Path, is_named: impl Fn(&str) -> bool) -> bool {
    let headers = shards(path).into_iter().filter_map(|shard| read_header(&shard).ok());
    headers.flat_map(|header| header.tensors).any(|tensor| is_named(&tensor.name))
}

/// The paths of all of a model's shards, or else the one path.
pub fn shards(path: &Path) -> Vec<PathBuf> {
    match path.file_name().and_then(|name| Shard::parse(name.to_str()?)) {
        Some(shard) => shard.all().map(|name| path.with_file_name(name)).collect(),
        None => vec![path.to_owned()],
    }
}

fn read_header(path: &Path) -> Result<Header, FileError> {
    let (file, length) = read::open(path)?;
    let mut header = Header::default();
    match header.read(BufReader::with_capacity(1 << 16, file), length) {
        Ok(()) => Ok(header),
        Err(problem) => Err(lookalike(&read::start(path)?).unwrap_or(problem).at(path)),
    }
}

fn check_is_model(header: &Header) -> Result<String, Problem> {
    match (header.text("general.type"), header.text(ARCHITECTURE)) {
        (Some("adapter"), _) => {
            Err(Problem::Adapter { base: header.text("general.base_model.0.name").map(str::to_owned) })
        }
        (Some("imatrix"), _) => Err(Problem::NotAModel("it is an importance matrix".into())),
        (Some("mmproj"), _) | (_, Some("clip")) => Err(Problem::NotAModel("it is a vision projector".into())),
        (_, Some(architecture)) => Ok(architecture.to_owned()),
        // Later shards carry no metadata; `check_place` explains.
        (_, None) if header.number("split.no").is_some_and(|index| index > 0) => Ok(String::new()),
        (_, None) => Err(Problem::Damaged("it names no architecture".into())),
    }
}

/// llama.cpp finds shards by name, so each name must agree with the header under it.
fn check_place(header: &Header, index: usize, count: usize) -> Result<(), Problem> {
    let said = (header.number("split.no").unwrap_or(0), header.number("split.count").unwrap_or(1).max(1));
    if said == (index as u64, count as u64) {
        return Ok(());
    }
    let (number, count) = (said.0.saturating_add(1), said.1);
    Err(Problem::Damaged(format!(
        "it is shard {number} of {count}, so its name must end in -{number:05}-of-{count:05}.gguf"
    )))
}
