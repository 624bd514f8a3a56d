//! Answers `--plan`.

use drover_folder::Sizes;
use drover_runtime::{LoadRequest, Plan, gpu_overhead, process_overhead};
use drover_shared::folder::Quantization;

use crate::error::Result;

/// What the CUDA kernels need whatever the batch: attention's partial results, the graphs, cuBLAS's kernels, and the
/// slabs in which quantized weights become BF16.
const FUSED_BYTES: f64 = (320 << 20) as f64;

/// The CPU caches at 32 bits, and keeps a decoder's weights as they are stored. A GPU has all at 16, or quantized.
pub fn plan(request: &LoadRequest) -> Result<Plan> {
    let sizes = Sizes::read(request)?;
    let is_wide = sizes.model.is_full_precision();
    let mut on_cpu = sizes.footprint(if request.embeds && !is_wide { 2.0 } else { 1.0 }, 4.0, false);
    on_cpu.scratch += process_overhead(sizes.model.config.vocabulary as usize);
    let factor = match sizes.model.config.quantization.filter(|_| request.flash_attention == Some(false)) {
        // The plain path widens them.
        Some(Quantization::Fp8) => 2.0,
        Some(Quantization::Mxfp4) => 3.8,
        None if is_wide => 0.5,
        None => 1.0,
    };
    let mut on_gpu = sizes.footprint(factor, 2.0, true);
    on_gpu.scratch += gpu_overhead();
    if !request.embeds && request.flash_attention != Some(false) {
        // The kernels keep no scores.
        on_gpu.scratch.per_token = 0.0;
        on_gpu.scratch.fixed += FUSED_BYTES;
    }
    Ok(Plan { on_cpu, on_gpu, ..Plan::default() })
}
