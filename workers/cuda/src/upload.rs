//! Copies tensors from their files to the GPUs: floats as BF16, and quantized numbers as they are.
//!
//! One thread copies out of the page cache at a few gigabytes a second, and the bus takes ten times that. So several
//! threads each take the next piece of a mapped file, put it in a pinned buffer of their own, and send that.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use drover_folder::Stored;
use drover_shared::Problem;
use drover_shared::folder::{Dtype, Tensor};
use half::{bf16, f16};
use memmap2::{Advice, Mmap};

use crate::driver::{Address, Context, Pinned};
use crate::{EngineError, Result};

const MAX_THREADS: usize = 8;
const PIECE_BYTES: usize = 8 << 20;

pub struct Upload {
    pub context: Context,
    pub to: Address,
    pub stored: Stored,
}

struct Piece<'a> {
    upload: &'a Upload,
    /// Its bytes within the tensor. `None` is all of a tensor whose rows must be gathered first.
    part: Option<(&'a Tensor, Range<usize>)>,
}

pub fn run(uploads: &[Upload], threads: usize) -> Result<()> {
    let (mut maps, mut pieces) = (HashMap::new(), Vec::new());
    for upload in uploads {
        let Some(tensor) = upload.stored.contiguous() else {
            pieces.push(Piece { upload, part: None });
            continue;
        };
        if !maps.contains_key(&*tensor.file) {
            maps.insert(&*tensor.file, map(&tensor.file)?);
        }
        let bytes = tensor.bytes as usize;
        let part = |start: usize| Some((tensor, start..bytes.min(start + PIECE_BYTES)));
        pieces.extend((0..bytes).step_by(PIECE_BYTES).map(|start| Piece { upload, part: part(start) }));
    }
    // In the files' own order, which a disk reads fastest.
    pieces
        .sort_by_key(|it| it.part.as_ref().map(|(tensor, bytes)| (&tensor.file, tensor.offset, bytes.start)));
    let Some(first) = uploads.first() else { return Ok(()) };
    let longest = pieces.iter().filter_map(|piece| Some(piece.part.as_ref()?.1.len())).max().unwrap_or(0);

    let next = AtomicUsize::new(0);
    let work = || {
        let mut staging = Pinned::zeroed(first.context, longest)?;
        while let Some(piece) = pieces.get(next.fetch_add(1, Ordering::Relaxed)) {
            piece.send(&maps, &mut staging).inspect_err(|_| next.store(pieces.len(), Ordering::Relaxed))?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads.clamp(1, MAX_THREADS)).map(|_| scope.spawn(work)).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
    })
}

impl Piece<'_> {
    fn send(&self, maps: &HashMap<&Path, Mmap>, staging: &mut [u8]) -> Result<()> {
        let Upload { context, to, stored } = self.upload;
        let Some((tensor, bytes)) = &self.part else {
            let mut gathered = Vec::new();
            stored.read_into(&mut gathered)?;
            return context.write(*to, convert(stored.dtype(), &gathered, &mut vec![0; gathered.len()]));
        };
        let (map, offset) = (&maps[&*tensor.file], tensor.offset as usize + bytes.start);
        let mapped = map.get(offset..offset + bytes.len());
        let mapped =
            mapped.ok_or_else(|| unreadable(&tensor.file, "it became shorter while it was loading"))?;
        // Only a wish. A file that is not cached then arrives in one large read.
        let _ = map.advise_range(Advice::WillNeed, offset, bytes.len());
        let start = if tensor.dtype == Dtype::F32 { bytes.start / 2 } else { bytes.start };
        context.write(to + start as u64, convert(&tensor.dtype, mapped, staging))
    }
}

/// Gives the part of `out` that it has filled. A file's numbers need not be aligned, so they are read as bytes.
fn convert<'a>(dtype: &Dtype, stored: &[u8], out: &'a mut [u8]) -> &'a [u8] {
    let out = &mut out[..if *dtype == Dtype::F32 { stored.len() / 2 } else { stored.len() }];
    let narrow = |out: &mut [u8; 2], number: f32| *out = bf16::from_f32(number).to_le_bytes();
    let (pairs, halves, words) =
        (out.as_chunks_mut().0.iter_mut(), stored.as_chunks().0, stored.as_chunks().0);
    match dtype {
        Dtype::F32 => pairs.zip(words).for_each(|(out, &it)| narrow(out, f32::from_le_bytes(it))),
        Dtype::F16 => pairs.zip(halves).for_each(|(out, &it)| narrow(out, f16::from_le_bytes(it).into())),
        _ => out.copy_from_slice(stored),
    }
    out
}

#[allow(unsafe_code)]
fn map(path: &Path) -> Result<Mmap> {
    // SAFETY: the bytes are only copied, and only while loading. A file that is cut short just then ends the worker.
    File::open(path).and_then(|file| unsafe { Mmap::map(&file) }).map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, why: impl ToString) -> EngineError {
    drover_folder::Error::from(Problem::Unreadable(why.to_string()).at(path)).into()
}
