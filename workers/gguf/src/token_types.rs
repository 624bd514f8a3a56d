//! BERT tells a document from its query by a token type. llama.cpp gives every token the first type, which ruins a
//! ranking, so the sum is corrected as the graph runs.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, c_void};

use drover_runtime::EmbedderInput;
use llama_cpp_sys_2::{self as sys, ggml_tensor};

thread_local! {
    /// For each token of the batch, whether it is of the second type. ggml calls back on the thread that decodes.
    static IS_SECOND: RefCell<Vec<bool>> = const { RefCell::new(Vec::new()) };
}

/// Call it before each batch.
pub fn set(inputs: &[&EmbedderInput]) {
    let types = inputs.iter().flat_map(|input| (0..input.tokens.len()).map(|at| at >= input.second_segment));
    IS_SECOND.set(types.collect());
}

/// ggml asks of each node whether its result is wanted, and calls again when that is ready.
pub unsafe extern "C" fn callback(node: *mut ggml_tensor, asks: bool, _: *mut c_void) -> bool {
    // SAFETY: ggml passes a node that nothing else is using, whose sources are null or live.
    let table = unsafe {
        let row = (*node).src[1].as_ref().filter(|_| (*node).op == sys::GGML_OP_ADD);
        row.and_then(|row| row.view_src.as_ref())
            .filter(|table| CStr::from_ptr(table.name.as_ptr()) == c"token_types.weight")
            .filter(|table| table.type_ == sys::GGML_TYPE_F32 && table.ne[1] > 1)
    };
    let Some(table) = table else { return !asks };
    if !asks {
        // SAFETY: both tensors are allocated and hold `f32`s, since the sum has the type of the token embeddings' rows.
        let (types, mut sums) = unsafe { (read(table), read(node)) };
        let (first, second) = types.split_at(table.ne[0] as usize);
        IS_SECOND.with_borrow(|is_second| {
            for (sum, _) in sums.chunks_exact_mut(first.len()).zip(is_second).filter(|(_, it)| **it) {
                for ((sum, first), second) in sum.iter_mut().zip(first).zip(second) {
                    *sum += second - first;
                }
            }
        });
        // SAFETY: `sums` has the node's size.
        unsafe { sys::ggml_backend_tensor_set(node, sums.as_ptr().cast(), 0, size_of_val(&*sums)) };
    }
    true
}

/// # Safety
///
/// The tensor must be allocated, on any device, and hold `f32`s.
unsafe fn read(tensor: *const ggml_tensor) -> Vec<f32> {
    // SAFETY: the vector has room for as many bytes as are asked for.
    unsafe {
        let mut values = vec![0.0; sys::ggml_nbytes(tensor) / size_of::<f32>()];
        sys::ggml_backend_tensor_get(tensor, values.as_mut_ptr().cast(), 0, size_of_val(&*values));
        values
    }
}
