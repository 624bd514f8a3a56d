use drover_runtime::EngineError;
use mlx_rs::error::{ConversionError, Exception};

pub type Result<T> = std::result::Result<T, Error>;

/// Gathers this crate's sources of error, so that `?` can sort them into an [`EngineError`].
#[derive(Debug)]
pub struct Error(EngineError);

/// How MLX's allocators, and Metal itself, say that memory ran out.
const OUT_OF_MEMORY: [&str; 4] = ["malloc]", "bad_alloc", "Insufficient Memory", "OutOfMemory"];

/// The files or the settings are at fault. The message gives the cause and the remedy.
pub fn invalid(message: impl Into<String>) -> Error {
    Error(EngineError::Invalid(message.into()))
}

fn from_mlx(message: String) -> Error {
    let is_memory = OUT_OF_MEMORY.iter().any(|words| message.contains(words));
    Error(if is_memory { EngineError::OutOfMemory(message) } else { EngineError::Failed(message) })
}

impl From<Exception> for Error {
    fn from(error: Exception) -> Self {
        from_mlx(error.what().to_owned())
    }
}

impl From<ConversionError> for Error {
    fn from(error: ConversionError) -> Self {
        from_mlx(error.to_string())
    }
}

impl From<drover_folder::Error> for Error {
    fn from(error: drover_folder::Error) -> Self {
        Self(error.into())
    }
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        Self(error)
    }
}
