//! Makes up each weight when it is first asked for, in a file without a name, so that it loads as any other does.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use drover_folder::{EMBEDDINGS, Error, Mode, Quantized, Stored, Weight, WeightSource};
use drover_runtime::EngineError;
use drover_shared::Problem;
use drover_shared::folder::{Dtype, Family, Quantization, Tensor};
use fastrand::Rng;
use half::bf16;
use parking_lot::Mutex;

const GROUP: usize = 32;

pub struct Noise {
    norm_offset: f32,
    embedding_scale: f32,
    quantization: Option<Quantization>,
    written: Mutex<Written>,
}

struct Written {
    file: File,
    path: Arc<Path>,
    bytes: u64,
    weights: HashMap<String, Weight>,
    random: Rng,
}

impl Noise {
    pub fn new(family: &Family, quantization: Option<Quantization>) -> Result<Self, EngineError> {
        let file = tempfile::tempfile().map_err(|error| {
            EngineError::Failed(format!(
                "it cannot write a scratch file ({error}); set TMPDIR to a writable folder"
            ))
        })?;
        let path = Path::new(&format!("/dev/fd/{}", file.as_raw_fd())).into();
        Ok(Self {
            norm_offset: family.norm_offset as f32,
            embedding_scale: family.embedding_scale as f32,
            quantization,
            written: Mutex::new(Written {
                file,
                path,
                bytes: 0,
                weights: HashMap::new(),
                random: Rng::with_seed(1),
            }),
        })
    }

    fn once(
        &self,
        name: &str,
        make: impl FnOnce(&mut Written) -> Result<Weight, Error>,
    ) -> Result<Weight, Error> {
        let written = &mut *self.written.lock();
        if !written.weights.contains_key(name) {
            let weight = make(written)?;
            written.weights.insert(name.to_owned(), weight);
        }
        Ok(written.weights[name].clone())
    }
}

impl Written {
    fn floats(&mut self, shape: &[usize], mean: f32, deviation: f32) -> Result<Weight, Error> {
        let number =
            |random: &mut Rng| bf16::from_f32(mean + (random.f32() - 0.5) * 12f32.sqrt() * deviation);
        self.write(Dtype::Bf16, shape, |random| number(random).to_le_bytes()).map(Weight::plain)
    }

    /// Numbers that are about three in size, with scales that are powers of two.
    fn quantized(&mut self, quantization: Quantization, rows: usize, inputs: usize) -> Result<Weight, Error> {
        let (mode, bits, stored) = match quantization {
            Quantization::Fp8 => (
                Mode::Fp8,
                8,
                self.write(Dtype::E4m3, &[rows, inputs], |it| [it.u8(..0x58) | it.u8(..2) << 7])?,
            ),
            Quantization::Mxfp4 => {
                (Mode::Mxfp4, 4, self.write(Dtype::U8, &[rows, inputs / 2], |it| [it.u8(..)])?)
            }
        };
        let exponent = 127 - (3.0 * (inputs as f32).sqrt()).log2().ceil() as u8;
        let scales = self.write(Dtype::U8, &[rows, inputs / GROUP], |it| [exponent - it.u8(..2)])?;
        let quantized = Quantized { mode, scales, biases: None, group: GROUP, bits };
        Ok(Weight { quantized: Some(quantized), ..Weight::plain(stored) })
    }

    fn write<const BYTES: usize>(
        &mut self,
        dtype: Dtype,
        shape: &[usize],
        number: impl Fn(&mut Rng) -> [u8; BYTES],
    ) -> Result<Stored, Error> {
        let data: Vec<u8> = (0..shape.iter().product()).flat_map(|_| number(&mut self.random)).collect();
        self.file.write_all(&data).map_err(|error| Problem::Unreadable(error.to_string()).at(&self.path))?;
        let (offset, bytes) = (self.bytes, data.len() as u64);
        self.bytes += bytes;
        Ok(Tensor { file: self.path.clone(), offset, bytes, dtype, shape: shape.to_vec() }.into())
    }
}

/// Every activation comes out near unit size, so that each block has a like say in the logits.
impl WeightSource for Noise {
    fn weight(&self, name: &str, shape: &[usize]) -> Result<Weight, Error> {
        self.once(name, |written| match (shape, self.quantization) {
            _ if name == EMBEDDINGS => written.floats(shape, 0.0, self.embedding_scale.recip()),
            (&[rows, inputs], Some(kind))
                if name.ends_with("_proj.weight") && inputs.is_multiple_of(GROUP) =>
            {
                written.quantized(kind, rows, inputs)
            }
            (&[_, inputs], _) => written.floats(shape, 0.0, (inputs as f32).sqrt().recip()),
            // A slow fade, so that the state remembers.
            _ if name.ends_with("A_log") => written.floats(shape, -3.0, 0.5),
            (&[width], _) if name.ends_with("router.scale") => {
                written.floats(shape, (width as f32).sqrt(), 0.1)
            }
            _ if name.ends_with("linear_attn.norm.weight") => written.floats(shape, 1.0, 0.1),
            _ => written.floats(shape, 1.0 - self.norm_offset, 0.1),
        })
    }

    fn bias(&self, module: &str, outputs: usize) -> Result<Option<Weight>, Error> {
        self.once(&format!("{module}.bias"), |written| written.floats(&[outputs], 0.0, 0.1)).map(Some)
    }

    fn head(&self, shape: &[usize]) -> Result<Option<Weight>, Error> {
        self.weight("head", shape).map(Some)
    }
}
