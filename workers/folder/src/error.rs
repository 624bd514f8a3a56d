use drover_runtime::EngineError;
use drover_shared::FileError;

pub type Result<T> = std::result::Result<T, Error>;

/// The files or the settings are at fault. The message gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub fn invalid(message: impl Into<String>) -> Error {
    Error(message.into())
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        invalid(format!("{error}; {}", error.hint()))
    }
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        Self::Invalid(error.0)
    }
}
