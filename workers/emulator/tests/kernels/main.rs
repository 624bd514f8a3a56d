//! Each kernel against the same arithmetic at 64 bits, on seeded cases, with NaN in all that it must write or ignore.
//!
//! They run on the emulator, or in a CUDA build on the first GPU.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod attention;
mod candidates;
mod delta;
mod experts;
mod rope;
mod rows;
mod weights;

use bytemuck::Pod;
use drover_cuda::driver::{Address, Buffer, Context, Gpu};
use drover_shared::folder::Activation;
use fastrand::Rng;
use half::bf16;

/// The most that rounding to BF16 changes a number, as a share of it.
const ROUNDING: f64 = 1.0 / 256.0;

/// A GPU, and the buffers that a test has put on it.
struct Bench {
    gpu: Gpu,
    random: Rng,
    buffers: Vec<Buffer>,
}

impl Bench {
    /// `None` in a CUDA build on a machine without a GPU, unless `make test-gpu` expects one.
    fn new() -> Option<Self> {
        let contexts = Context::open(1);
        if drover_cuda::KERNELS.is_some()
            && std::env::var_os("DROVER_TEST_GPUS").is_none()
            && contexts.is_err()
        {
            eprintln!("skipped: a CUDA build runs the kernels on a GPU, and there is none");
            return None;
        }
        let gpu = Gpu::with_kernels(contexts.unwrap()[0], drover_cuda::KERNELS.unwrap_or_default()).unwrap();
        Some(Self { gpu, random: Rng::with_seed(1), buffers: Vec::new() })
    }

    /// From `-size` to `size`, and exact in BF16.
    fn numbers(&mut self, count: usize, size: f64) -> Vec<f64> {
        (0..count).map(|_| bf16::from_f64((2.0 * self.random.f64() - 1.0) * size).to_f64()).collect()
    }

    fn put<T: Pod>(&mut self, values: &[T]) -> Address {
        self.buffers.push(Buffer::with(self.gpu.context, values, "a test").unwrap());
        self.gpu.context.synchronize().unwrap();
        self.buffers.last().unwrap().address()
    }

    fn put_bf16(&mut self, values: &[f64]) -> Address {
        self.put(&Vec::from_iter(values.iter().map(|&value| bf16::from_f64(value).to_bits())))
    }

    fn put_f32(&mut self, values: &[f64]) -> Address {
        self.put(&Vec::from_iter(values.iter().map(|&value| value as f32)))
    }

    /// NaN as BF16 and as F32, and -1 as an integer.
    fn poisoned(&mut self, bytes: usize) -> Address {
        self.put(&vec![0xffu8; bytes])
    }

    fn get<T: Pod>(&self, address: Address, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        self.gpu.download(&mut values, address).unwrap();
        values
    }

    /// Each expected number comes with the error that it may have. Where NaN is expected, nothing may be written.
    #[track_caller]
    fn check_bf16(&self, case: &str, address: Address, expected: &[(f64, f64)]) {
        for (index, (bits, &(value, error))) in
            self.get(address, expected.len()).into_iter().zip(expected).enumerate()
        {
            let found = bf16::from_bits(bits).to_f64();
            let is_right = (found - value).abs() <= error || value.is_nan() && found.is_nan();
            assert!(is_right, "{case}: number {index} is {found}, not {value} within {error}");
        }
    }
}

/// A result that is computed at 32 bits from numbers near one, and rounded once.
fn rounded(value: f64) -> (f64, f64) {
    (value, value.abs() * ROUNDING + 1e-5)
}

const UNTOUCHED: (f64, f64) = (f64::NAN, 0.0);

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn rms_norm(row: &[f64], scale: &[f64], epsilon: f64) -> Vec<f64> {
    let size = (dot(row, row) / row.len() as f64 + epsilon).sqrt();
    row.iter().zip(scale).map(|(value, scale)| value / size * scale).collect()
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn gated(activation: Activation, x: f64, up: f64) -> f64 {
    match activation {
        Activation::Silu => x * sigmoid(x) * up,
        Activation::Gelu => {
            x / 2.0 * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) * up
        }
        Activation::Sigmoid => sigmoid(x) * up,
        Activation::ClampedSwiglu => x.min(7.0) * sigmoid(1.702 * x.min(7.0)) * (up.clamp(-7.0, 7.0) + 1.0),
    }
}

/// Where a number is in a layer's cache.
fn cache_index(slot: usize, is_value: bool, key_head: usize, key_heads: usize, width: usize) -> usize {
    let page = drover_cuda::kernels::PAGE_TOKENS;
    (((slot / page * 2 + usize::from(is_value)) * key_heads + key_head) * page + slot % page) * width
}
