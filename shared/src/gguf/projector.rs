//! Finding the vision projector that belongs to a GGUF model.

use std::path::{Path, PathBuf};

use super::{ARCHITECTURE, has_extension, is_model_name, read_header};
use crate::{FileError, Problem, read};

const MARKER: &str = "mmproj";

/// Best first. Every device computes F16 well, and F32 only takes more memory.
const PRECISIONS: [&str; 4] = ["f16", "bf16", "q8", "f32"];

/// The projector among `paths` for the model at the path `model`.
///
/// A projector of the right width but of another model would load, and give nonsense. So one that does not name its
/// model is taken only where all models are quantizations of one.
pub fn choose_projector<'a>(model: &str, paths: &[&'a str]) -> Option<&'a str> {
    let name = stem(model);
    let is_alone = paths.iter().filter(|path| is_model_name(path)).all(|path| stem(path) == name);
    let projectors =
        paths.iter().copied().filter(|path| has_extension(path) && words(path).any(|it| it == MARKER));
    let rank = |path: &&str| {
        let precision = PRECISIONS.iter().position(|wanted| words(path).any(|word| word == *wanted));
        (stem(path) != name, precision.unwrap_or(PRECISIONS.len()))
    };
    projectors.filter(|path| is_alone || stem(path) == name).min_by_key(rank)
}

/// In the model's folder, or above it where that folder is named for the model's quantization.
pub fn projector_beside(model: &Path) -> Option<PathBuf> {
    let (folder, name) = (model.parent()?, model.file_name()?.to_str()?);
    let is_nested = folder.file_name().and_then(|it| it.to_str()).is_some_and(|it| {
        name.contains(it) && it.to_ascii_lowercase().split(['-', '_']).any(is_quantization)
    });
    std::iter::once(folder).chain(folder.parent().filter(|_| is_nested)).find_map(|folder| {
        let names = read::names(folder).ok()?;
        let chosen = folder.join(choose_projector(name, &Vec::from_iter(names.iter().map(String::as_str)))?);
        check_projector(&chosen).is_ok().then_some(chosen)
    })
}

pub fn check_projector(path: &Path) -> Result<(), FileError> {
    match read_header(path)?.text(ARCHITECTURE) {
        Some("clip") => Ok(()),
        _ => Err(Problem::NotAModel("it is no vision projector".into()).at(path)),
    }
}

/// The words of a file's name, up to its quantization.
fn stem(path: &str) -> Vec<String> {
    let is_end = |word: &String| is_quantization(word) || ["ud", "gguf"].contains(&word.as_str());
    words(path).take_while(|word| !is_end(word)).filter(|word| word != MARKER).collect()
}

fn words(path: &str) -> impl Iterator<Item = String> {
    path.rsplit('/').next().unwrap_or(path).split(['-', '_', '.', ' ']).map(str::to_ascii_lowercase)
}

fn is_quantization(word: &str) -> bool {
    let bits =
        ["iq", "tq", "q", "bf", "fp", "f", "mxfp", "nvfp"].iter().filter_map(|it| word.strip_prefix(it));
    bits.into_iter().any(|bits| bits.parse::<u8>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::choose_projector;

    #[test]
    fn a_projector_is_taken_only_where_it_is_surely_the_models_own() {
        let unsloth =
            "Qwen3.5-9B-Q4_K_M.gguf UD-Q8_K_XL/Qwen3.5-9B-UD-Q8_K_XL-00001-of-00002.gguf mmproj-BF16.gguf";
        for (files, expected) in [
            (&*format!("{unsloth} mmproj-F32.gguf mmproj-F16.gguf"), Some("mmproj-F16.gguf")),
            (unsloth, Some("mmproj-BF16.gguf")),
            (&format!("{unsloth} Llama-3-8B.Q4_0.gguf"), None),
            (
                "a-4b-Q8_0.gguf a-9b-Q8_0.gguf mmproj-a-9b-f16.gguf a-4b.mmproj-Q8_0.gguf",
                Some("a-4b.mmproj-Q8_0.gguf"),
            ),
            ("a.gguf mmproj-notes.txt", None),
        ] {
            let paths: Vec<&str> = files.split(' ').collect();
            assert_eq!(choose_projector(paths[0], &paths), expected, "{files}");
        }
    }
}
