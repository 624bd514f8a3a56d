//! A tensor in a file, and which of its rows are meant.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use drover_shared::Problem;
use drover_shared::folder::{Dtype, Tensor};
use half::{bf16, f16};

use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Stored {
    tensor: Tensor,
    /// The file has the last two dimensions the other way round.
    is_transposed: bool,
    /// For each row, the one of the file that it is. `None` is all of them.
    rows: Option<Arc<[u32]>>,
}

impl From<Tensor> for Stored {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, is_transposed: false, rows: None }
    }
}

impl Stored {
    pub(crate) fn transposed(tensor: Tensor) -> Self {
        Self { is_transposed: tensor.shape.len() >= 2, tensor, rows: None }
    }

    pub fn dtype(&self) -> &Dtype {
        &self.tensor.dtype
    }

    pub fn shape(&self) -> Vec<usize> {
        let mut shape = self.tensor.shape.clone();
        if let (true, [.., rows, columns]) = (self.is_transposed, &mut shape[..]) {
            std::mem::swap(rows, columns);
        }
        if let (Some(rows), [count, ..]) = (&self.rows, &mut shape[..]) {
            *count = rows.len();
        }
        shape
    }

    /// The bytes in the file, if they are all that is meant, and in order.
    pub fn contiguous(&self) -> Option<&Tensor> {
        (!self.is_transposed && self.rows.is_none()).then_some(&self.tensor)
    }

    /// Appends its bytes. Read rather than mapped: a mapping would count against our memory twice, and crash us if the
    /// file shrank.
    pub fn read_into(&self, bytes: &mut Vec<u8>) -> Result<()> {
        if self.contiguous().is_some() {
            return self.read_whole(bytes);
        }
        let (mut whole, size) = (Vec::new(), self.number_bytes()?);
        self.read_whole(&mut whole)?;
        let count = self.tensor.shape.get(usize::from(self.is_transposed)).map_or(1, |&count| count.max(1));
        let all: Arc<[u32]> = self.rows.clone().unwrap_or_else(|| (0..count as u32).collect());
        for row in all.iter().map(|&row| row as usize) {
            match self.is_transposed {
                true => bytes.extend(whole.chunks_exact(size).skip(row).step_by(count).flatten()),
                false => bytes.extend(&whole[row * (whole.len() / count)..][..whole.len() / count]),
            }
        }
        Ok(())
    }

    /// A byte counts as the exponent of a power of two.
    pub fn floats(&self) -> Result<Vec<f32>> {
        let mut bytes = Vec::new();
        self.read_into(&mut bytes)?;
        // A file's numbers need not be aligned, so they are read as bytes.
        let (halves, words) = (bytes.as_chunks().0.iter(), bytes.as_chunks().0.iter());
        Ok(match self.dtype() {
            Dtype::F32 => words.map(|&it| f32::from_le_bytes(it)).collect(),
            Dtype::F16 => halves.map(|&it| f16::from_le_bytes(it).into()).collect(),
            Dtype::Bf16 => halves.map(|&it| bf16::from_le_bytes(it).into()).collect(),
            Dtype::U8 => bytes.iter().map(|&it| from_e8m0(it)).collect(),
            Dtype::E4m3 => bytes.iter().map(|&it| from_e4m3(it)).collect(),
            Dtype::U32 | Dtype::Other(_) => return Err(self.unknown_type()),
        })
    }

    /// Some of its rows, each of which must exist. They may repeat.
    pub fn pick(&self, rows: &Arc<[u32]>) -> Self {
        let rows = match &self.rows {
            Some(earlier) => rows.iter().map(|&row| earlier[row as usize]).collect(),
            None => rows.clone(),
        };
        if let (false, Some(&first)) = (self.is_transposed, rows.first())
            && rows.iter().copied().eq(first..first + rows.len() as u32)
        {
            return self.run_of_rows(first as usize, rows.len()).into();
        }
        Self { rows: Some(rows), ..self.clone() }
    }

    /// One entry of the first dimension.
    pub(crate) fn entry(&self, index: usize) -> Option<Self> {
        let (_, rest) = self.tensor.shape.split_first().filter(|(count, _)| index < **count)?;
        let tensor = Tensor { shape: rest.to_vec(), ..self.run_of_rows(index, 1) };
        Some(Self { tensor, is_transposed: self.is_transposed && rest.len() == 2, rows: None })
    }

    /// The same bytes in another shape, if they fill it.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let count = |shape: &[usize]| shape.iter().try_fold(1, |count: usize, size| count.checked_mul(*size));
        let tensor = self.contiguous().filter(|it| count(&it.shape) == count(shape))?;
        Some(Tensor { shape: shape.to_vec(), ..tensor.clone() }.into())
    }

    pub(crate) fn unknown_type(&self) -> crate::Error {
        Problem::Quantization(self.dtype().name().into()).at(&self.tensor.file).into()
    }

    fn number_bytes(&self) -> Result<usize> {
        self.dtype().bytes().ok_or_else(|| self.unknown_type())
    }

    fn run_of_rows(&self, first: usize, count: usize) -> Tensor {
        let mut tensor = self.tensor.clone();
        if let [rows, ..] = &mut tensor.shape[..] {
            let each = tensor.bytes / std::mem::replace(rows, count).max(1) as u64;
            (tensor.offset, tensor.bytes) = (tensor.offset + first as u64 * each, count as u64 * each);
        }
        tensor
    }

    fn read_whole(&self, bytes: &mut Vec<u8>) -> Result<()> {
        let (tensor, start) = (&self.tensor, bytes.len());
        bytes.resize(start + tensor.bytes as usize, 0);
        File::open(&tensor.file)
            .and_then(|file| file.read_exact_at(&mut bytes[start..], tensor.offset))
            .map_err(|error| Problem::Unreadable(error.to_string()).at(&tensor.file).into())
    }
}

#[inline(always)]
pub fn from_e8m0(byte: u8) -> f32 {
    f32::from_bits(u32::from(byte) << 23)
}

#[inline(always)]
pub fn from_e4m3(byte: u8) -> f32 {
    small_float(u32::from(byte & 0x7f) << 20, 120, u32::from(byte >> 7))
}

/// Of the low four bits.
#[inline(always)]
pub fn from_e2m1(byte: u8) -> f32 {
    small_float(u32::from(byte & 7) << 22, 126, u32::from(byte >> 3 & 1))
}

/// Without a branch, so that a loop over it uses vectors. A subnormal number is first read as if it had a leading one.
/// Taking that off again gives less than the number itself only there.
#[inline(always)]
fn small_float(magnitude: u32, rebias: u32, sign: u32) -> f32 {
    let normal = f32::from_bits(magnitude + (rebias << 23));
    let subnormal = normal + normal - f32::from_bits((rebias + 1) << 23);
    f32::from_bits((if subnormal < normal { subnormal } else { normal }).to_bits() | sign << 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_floats_have_the_values_of_their_definitions() {
        assert_eq!(
            [0, 1, 2, 3, 4, 5, 6, 7, 15].map(from_e2m1),
            [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -6.0]
        );
        for byte in 0..0x7f {
            let (exponent, fraction) = (i32::from(byte >> 3), f32::from(byte & 7) / 8.0);
            let value = (fraction + f32::from(exponent > 0)) * 2f32.powi(exponent.max(1) - 7);
            assert_eq!([from_e4m3(byte), from_e4m3(byte | 0x80)], [value, -value]);
        }
    }
}
