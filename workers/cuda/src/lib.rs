//! The decoder on an NVIDIA GPU: cuBLAS for dense products, and the kernels in `kernels/` for the rest.
//!
//! | Module | Job |
//! |---|---|
//! | [`driver`] | Owns CUDA's handles. The only unsafe calls to CUDA are here. |
//! | [`kernels`] | Each kernel's arguments and launch shape. |
//! | `weights`, `upload` | The decoder's `Backend`: lays weights out, and copies them from their files. |
//! | `inputs`, [`tiling`] | Describes a batch to the kernels, in one upload. |
//! | `sequences`, `windows` | Cuts, forks, saves and restores what the runtime's pages do not hold. |
//! | `stage`, `cache`, `states`, `step` | One GPU's cache, recurrent state, scratch memory and graphs, and the decoder's `Ops` on them. |
//! | `outputs` | Logits, and the candidates that come back. |
//! | `fused` | Loads a model, and runs its steps. |
//!
//! Everything goes through the driver's and cuBLAS's C interfaces, so the emulator runs this very code.

mod cache;
pub mod driver;
mod fused;
mod inputs;
pub mod kernels;
mod outputs;
mod sequences;
mod stage;
mod states;
mod step;
pub mod tiling;
mod upload;
mod weights;
mod windows;

pub use drover_runtime::EngineError;
pub use fused::{Fused, unsupported};

pub type Result<T> = std::result::Result<T, EngineError>;

/// The compiled kernels, in a build that has them.
#[cfg(feature = "nvcc")]
pub const KERNELS: Option<&[u8]> = Some(include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));
#[cfg(not(feature = "nvcc"))]
pub const KERNELS: Option<&[u8]> = None;
