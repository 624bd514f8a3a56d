//! Kernels for what ggml's x86 kernels are slow at: attention over a shared cache, and products with several tokens.
//!
//! llama.cpp shows each node of its graph to a callback before it runs. Nodes that these kernels can do are turned
//! into custom ones there, and all others stay ggml's.

#![allow(unsafe_code)]

mod attention;
mod k_product;
mod lanes;
mod product;

use std::ffi::{CStr, c_int, c_void};

use llama_cpp_sys_2::{self as sys, ggml_tensor};

use self::attention::Attention;
use self::k_product::{BAND, KProduct, Kind, Q4, Q6};
use self::lanes::Rows;
use self::product::{Block, Product};

/// For larger batches, ggml's Q8_0 product is as fast.
const MAX_PRODUCT_TOKENS: i64 = 32;

const ALL_THREADS: c_int = -1;

type Kernel = unsafe extern "C" fn(*mut ggml_tensor, c_int, c_int, *mut c_void);

/// A custom node's parameters. ggml reads the first three, and the rest of the node's 64 bytes are free.
#[repr(C)]
struct Custom {
    kernel: Kernel,
    threads: c_int,
    user_data: *mut c_void,
    /// Attention's scale, which was the node's first parameter.
    scale: f32,
}

/// For a context whose graph runs wholly on the CPU. `None` if this processor lacks the instructions.
pub fn callback() -> sys::ggml_backend_sched_eval_callback {
    lanes::is_supported().then_some(take_over)
}

/// It asks for no node's result, so the graph still runs in one piece.
unsafe extern "C" fn take_over(node: *mut ggml_tensor, _: bool, _: *mut c_void) -> bool {
    // SAFETY: ggml passes a node that nothing else is using.
    let node = unsafe { &mut *node };
    let kernel: Kernel = match node.op {
        sys::GGML_OP_FLASH_ATTN_EXT if is_plain_attention(node) => attend,
        sys::GGML_OP_MUL_MAT if is_small_product(node) => multiply,
        sys::GGML_OP_MUL_MAT if is_k_product(node, sys::GGML_TYPE_Q4_K, true) => multiply_k::<Q4>,
        sys::GGML_OP_MUL_MAT if is_k_product(node, sys::GGML_TYPE_Q6_K, false) => multiply_k::<Q6>,
        _ => return false,
    };
    let scale = f32::from_bits(node.op_params[0] as u32);
    let custom = Custom { kernel, threads: ALL_THREADS, user_data: std::ptr::null_mut(), scale };
    // SAFETY: `Custom` is smaller than `op_params`.
    unsafe { (&raw mut node.op_params).cast::<Custom>().write_unaligned(custom) };
    node.op = sys::GGML_OP_CUSTOM;
    false
}

/// Without sinks, ALiBi, a soft cap or a quantized cache.
fn is_plain_attention(node: &ggml_tensor) -> bool {
    let [Some(queries), Some(keys), Some(values), Some(mask), rest @ ..] = sources(node) else {
        return false;
    };
    let [_scale, slope, soft_cap, ..] = node.op_params;
    rest.iter().all(Option::is_none)
        && (slope, soft_cap) == (0, 0)
        && [node, queries].iter().all(|tensor| holds::<f32>(tensor, sys::GGML_TYPE_F32))
        && [keys, values, mask].iter().all(|tensor| holds::<lanes::Half>(tensor, sys::GGML_TYPE_F16))
        && [keys, values].iter().all(|tensor| (tensor.ne[0] as usize).is_multiple_of(attention::STRIP))
        && (mask.ne[0], mask.ne[2], values.ne[2]) == (keys.ne[1], 1, keys.ne[2])
}

/// Of two matrices, with weights that ggml has not rearranged for a kernel of its own.
fn is_small_product(node: &ggml_tensor) -> bool {
    let [Some(weights), Some(input), ..] = sources(node) else { return false };
    let [_precision, hint, ..] = node.op_params;
    holds::<Block>(weights, sys::GGML_TYPE_Q8_0)
        && [node, input].iter().all(|tensor| holds::<f32>(tensor, sys::GGML_TYPE_F32))
        && (weights.ne[2], input.ne[2], hint) == (1, 1, 0)
        && weights.extra.is_null()
        && input.ne[1] <= MAX_PRODUCT_TOKENS
}

/// Of two matrices, with weights that ggml has, or has not, rearranged in its usual way.
fn is_k_product(node: &ggml_tensor, kind: sys::ggml_type, is_repacked: bool) -> bool {
    let [Some(weights), Some(input), ..] = sources(node) else { return false };
    let [_precision, hint, ..] = node.op_params;
    // SAFETY: the tensor is live, and a buffer's name is a terminated string.
    let has_layout = || unsafe {
        let is_usual = || CStr::from_ptr(sys::ggml_backend_buffer_name(weights.buffer)) == c"CPU_REPACK";
        sys::ggml_is_contiguous(weights)
            && weights.view_src.is_null()
            && weights.extra.is_null() != is_repacked
            && (!is_repacked || is_usual())
    };
    weights.type_ == kind
        && [node, input].iter().all(|tensor| holds::<f32>(tensor, sys::GGML_TYPE_F32))
        && (weights.ne[2], weights.ne[3], input.ne[2], hint) == (1, 1, 1, 0)
        && (weights.ne[1] as usize).is_multiple_of(BAND)
        && has_layout()
}

fn sources(node: &ggml_tensor) -> [Option<&ggml_tensor>; 10] {
    // SAFETY: a node's sources are null, or tensors of its graph.
    node.src.map(|source| unsafe { source.as_ref() })
}

/// Whether [`rows`] can view it.
fn holds<T>(tensor: &ggml_tensor, kind: sys::ggml_type) -> bool {
    tensor.type_ == kind && tensor.nb[0] == size_of::<T>() && tensor.ne[3] == 1
}

unsafe extern "C" fn attend(node: *mut ggml_tensor, thread: c_int, threads: c_int, _: *mut c_void) {
    // SAFETY: `take_over` wrote the parameters and checked the sources, and `callback` checked the processor. The
    // sources are not written during this node, and each row of the output belongs to one thread.
    unsafe {
        let node = &*node;
        let [queries, keys, values, mask] = [0, 1, 2, 3].map(|index| &*node.src[index]);
        let attention = Attention {
            queries: rows(queries, 1),
            keys: rows(keys, 1),
            values: rows(values, 1),
            mask: rows(mask, 1),
            tokens: queries.ne[1] as usize,
            heads: queries.ne[2] as usize,
            group: (queries.ne[2] / keys.ne[2]) as usize,
            scale: (&raw const node.op_params).cast::<Custom>().read_unaligned().scale,
        };
        attention.solve(thread as usize, threads as usize, |token, head, row| {
            let output = node.data.byte_add(token * node.nb[2] + head * node.nb[1]);
            output.cast::<f32>().copy_from_nonoverlapping(row.as_ptr(), row.len());
        });
    }
}

unsafe extern "C" fn multiply(node: *mut ggml_tensor, thread: c_int, threads: c_int, _: *mut c_void) {
    // SAFETY: as for `attend`, with each column of the output belonging to one thread.
    unsafe {
        let node = &*node;
        let (weights, input) = (rows(&*node.src[0], product::BLOCK), rows(&*node.src[1], 1));
        let product = Product { weights, input, outputs: node.ne[0] as usize, tokens: node.ne[1] as usize };
        product.solve(thread as usize, threads as usize, |token, first, values| {
            let output = node.data.byte_add(token * node.nb[1]).cast::<f32>().add(first);
            output.copy_from_nonoverlapping(values.as_ptr(), values.len());
        });
    }
}

unsafe extern "C" fn multiply_k<K: Kind>(
    node: *mut ggml_tensor,
    thread: c_int,
    threads: c_int,
    _: *mut c_void,
) {
    // SAFETY: as for `multiply`.
    unsafe {
        let node = &*node;
        let (weights, input) = (rows::<K>(&*node.src[0], 1).data, rows(&*node.src[1], 1));
        let product = KProduct { weights, input, tokens: node.ne[1] as usize };
        product.solve(thread as usize, threads as usize, |token, first, values| {
            node.data
                .byte_add(token * node.nb[1])
                .cast::<f32>()
                .add(first)
                .cast::<[f32; BAND]>()
                .write(*values);
        });
    }
}

/// # Safety
///
/// The tensor must hold `T`s, of so many `numbers` each, in system memory that nothing writes meanwhile.
unsafe fn rows<T>(tensor: &ggml_tensor, numbers: usize) -> Rows<'_, T> {
    // SAFETY: ggml says how many bytes the tensor spans.
    let data =
        unsafe { std::slice::from_raw_parts(tensor.data.cast(), sys::ggml_nbytes(tensor) / size_of::<T>()) };
    let [_, stride, head_stride, _] = tensor.nb.map(|bytes| bytes / size_of::<T>());
    Rows { data, width: tensor.ne[0] as usize / numbers, stride, head_stride }
}
