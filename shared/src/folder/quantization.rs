//! Which quantization a config names, and whether the workers can run it.

use serde_json::Value;

use super::fields::Fields;
use crate::{Format, Problem};

/// Activations are never quantized, whatever the checkpoint allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantization {
    /// E4M3, with a scale for each tensor, channel or block.
    Fp8,
    /// E2M1, with a power of two for every 32.
    Mxfp4,
}

const MLX_MODES: [&str; 4] = ["affine", "mxfp4", "mxfp8", "nvfp4"];

pub(super) fn read(fields: Fields) -> Result<(Format, Option<Quantization>), Problem> {
    if let Some(mlx) = fields.get("quantization").filter(|mlx| mlx.get("bits").is_some()) {
        // A layer may have settings of its own.
        let tables = std::iter::once(mlx).chain(values(Some(mlx)));
        return match tables.filter_map(|it| Fields(it).text("mode")).find(|mode| !MLX_MODES.contains(mode)) {
            Some(mode) => Err(Problem::Quantization(format!("MLX's `{mode}` mode"))),
            None => Ok((Format::Mlx, None)),
        };
    }
    let nested = || fields.get("text_config").and_then(|text| Fields(text).get("quantization_config"));
    let scheme = fields.get("quantization_config").or_else(nested).map(Fields);
    Ok((Format::Safetensors, scheme.map(of_scheme).transpose()?))
}

fn of_scheme(scheme: Fields) -> Result<Quantization, Problem> {
    let method = scheme.text("quant_algo").or(scheme.text("quant_method")).unwrap_or("an unnamed method");
    check_blocks(scheme.get("weight_block_size"))?;
    match method {
        "fp8" | "FP8" | "fbgemm_fp8" => Ok(Quantization::Fp8),
        "mxfp4" => Ok(Quantization::Mxfp4),
        "compressed-tensors" => compressed(scheme),
        "awq" | "gptq" | "hqq" | "exl2" | "exl3" => Err(Problem::Quantization(method.to_uppercase())),
        _ => Err(Problem::Quantization(method.to_owned())),
    }
}

fn compressed(scheme: Fields) -> Result<Quantization, Problem> {
    let refused = |what: &str| Problem::Quantization(format!("compressed-tensors {what}"));
    if values(scheme.get("transform_config")).next().is_some() {
        return Err(refused("and a transform"));
    }
    let mut found = None;
    for weights in values(scheme.get("config_groups")).filter_map(|it| Fields(it).get("weights").map(Fields))
    {
        check_blocks(weights.get("block_structure"))?;
        let (kind, bits) = (weights.text("type").unwrap_or("int"), weights.size(&["num_bits"])?.unwrap_or(8));
        found = match (kind, bits, weights.size(&["group_size"])?) {
            ("float", 8, None | Some(32 | 64 | 128)) => found.or(Some(Quantization::Fp8)),
            ("float", 4, Some(32)) => Some(Quantization::Mxfp4),
            ("float", 4, Some(16)) => return Err(refused("NVFP4")),
            _ => return Err(refused(&format!("{kind}{bits}"))),
        };
    }
    found.ok_or_else(|| refused("of an unnamed type"))
}

/// A block's size is later told from the count of its scales, which works for powers of two.
fn check_blocks(sizes: Option<&Value>) -> Result<(), Problem> {
    let is_usual = |size: &Value| size.as_u64().is_some_and(u64::is_power_of_two);
    match sizes.filter(|sizes| !sizes.as_array().is_some_and(|sizes| sizes.iter().all(is_usual))) {
        Some(sizes) => Err(Problem::Quantization(format!("FP8 in blocks of {:.40}", sizes.to_string()))),
        None => Ok(()),
    }
}

fn values(table: Option<&Value>) -> impl Iterator<Item = &Value> {
    table.and_then(Value::as_object).into_iter().flat_map(|table| table.values())
}
