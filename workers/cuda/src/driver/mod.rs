//! Owns CUDA's handles, over cudarc's bindings.
//!
//! cudarc's own safe layer tracks every buffer with events, which a graph capture cannot wait on. Here a GPU has one
//! stream instead, so its work is in order. Device addresses are plain numbers: a wrong one is a CUDA error.
#![allow(unsafe_code)]

mod blas;
mod context;
mod gpu;
mod memory;

use std::fmt::Debug;

pub use self::blas::{Element, Product};
pub use self::context::Context;
pub use self::gpu::{Gpu, Graph, Launch};
pub use self::memory::{Address, Buffer, Pinned};
use crate::{EngineError, Result};

/// Whether NVIDIA's driver could be loaded, in a build without the kernels.
pub fn is_installed_but_not_linked() -> bool {
    // SAFETY: the name is terminated, and the driver does nothing until it is called.
    crate::KERNELS.is_none() && unsafe { !libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY).is_null() }
}

/// Turns a status of the driver or of cuBLAS into an error that says what was being done.
trait Doing<T> {
    fn doing(self, what: &str) -> Result<T>;
}

impl<T> Doing<T> for std::result::Result<T, cudarc::driver::DriverError> {
    fn doing(self, what: &str) -> Result<T> {
        self.map_err(|error| {
            let is_memory = error.0 == cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY;
            failure(what, error.0, is_memory)
        })
    }
}

impl<T> Doing<T> for std::result::Result<T, cudarc::cublas::result::CublasError> {
    fn doing(self, what: &str) -> Result<T> {
        self.map_err(|error| {
            let is_memory = error.0 == cudarc::cublas::sys::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED;
            failure(what, error.0, is_memory)
        })
    }
}

fn failure(what: &str, status: impl Debug, is_memory: bool) -> EngineError {
    let message = format!("CUDA gave {status:?} while {what}");
    if is_memory { EngineError::OutOfMemory(message) } else { EngineError::Failed(message) }
}
