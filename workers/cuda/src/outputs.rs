//! A step's logits, which stay on the GPU, and the few kilobytes of each row that come back.

use std::rc::Rc;

use drover_runtime::{Candidate, Candidates, Mask};

use crate::Result;
use crate::driver::{Buffer, Gpu, Pinned};
use crate::kernels::{RowTop, Select};
use crate::stage::stride;

const PURPOSE: &str = "the logits";

pub struct Outputs {
    gpu: Rc<Gpu>,
    pub logits: Buffer,
    stride: usize,
    /// The tokens that may be drawn, which can be fewer than the head's outputs.
    pub vocabulary: usize,
    parts: Buffer,
    masks: (Buffer, Pinned<u32>),
    tops: (Buffer, Pinned<RowTop>),
    /// For each row of the last step, unless its list overflowed.
    lists: Vec<Option<Vec<Candidate>>>,
    whole_row: Pinned<f32>,
}

impl Outputs {
    pub fn new(gpu: Rc<Gpu>, most_rows: usize, vocabulary: usize) -> Result<Self> {
        let (context, stride) = (gpu.context, stride(vocabulary));
        let device = |row_bytes: usize| Buffer::new(context, most_rows * row_bytes, PURPOSE);
        let mask_words = 1 + vocabulary.div_ceil(32);
        Ok(Self {
            logits: device(4 * stride)?,
            stride,
            vocabulary,
            parts: device(Select::PARTS_BYTES)?,
            masks: (device(4 * mask_words)?, Pinned::zeroed(context, most_rows * mask_words)?),
            tops: (device(size_of::<RowTop>())?, Pinned::zeroed(context, most_rows)?),
            lists: Vec::new(),
            whole_row: Pinned::zeroed(context, vocabulary)?,
            gpu,
        })
    }

    pub fn most_rows(&self) -> usize {
        self.tops.1.len()
    }

    /// Queues the choice of candidates behind the step, and waits for both.
    pub fn collect(&mut self, rows: usize, masks: &[Option<Mask>]) -> Result<()> {
        self.lists.clear();
        if rows == 0 {
            return self.gpu.wait();
        }
        let is_masked = masks.iter().any(Option::is_some);
        if is_masked {
            self.upload_masks(rows, masks)?;
        }
        Select {
            out: self.tops.0.address(),
            parts: self.parts.address(),
            logits: self.logits.address(),
            masks: if is_masked { self.masks.0.address() } else { 0 },
            stride: self.stride as i32,
            vocabulary: self.vocabulary as i32,
        }
        .launch(&self.gpu, rows)?;
        let (device, host) = &mut self.tops;
        self.gpu.download(&mut host[..rows], device.address())?;
        self.lists.extend(host[..rows].iter().map(|top| {
            let listed = top.list.get(..top.count as usize)?;
            Some(listed.iter().map(|it| Candidate { token: it.token, score: it.logit }).collect())
        }));
        Ok(())
    }

    pub fn candidates(&self, row: usize) -> Option<Candidates<'_>> {
        let (list, top) = (self.lists.get(row)?.as_ref()?, &self.tops.1[row]);
        Some(Candidates { list, floor: top.floor, log_sum_exp: top.log_sum_exp })
    }

    pub fn whole_row(&mut self, row: usize) -> Result<&[f32]> {
        self.gpu.download(&mut self.whole_row, self.logits.address() + (4 * row * self.stride) as u64)?;
        Ok(&self.whole_row)
    }

    /// First where each row's mask starts, and then the masks.
    fn upload_masks(&mut self, rows: usize, masks: &[Option<Mask>]) -> Result<()> {
        let ((device, host), words) = (&mut self.masks, self.vocabulary.div_ceil(32));
        host[..rows].fill(0);
        let mut used = rows;
        for (row, mask) in masks.iter().enumerate().take(rows) {
            let Some(mask) = mask else { continue };
            host[row] = used as u32;
            host[used..][..words].copy_from_slice(&mask[..words]);
            used += words;
        }
        self.gpu.upload(device.address(), host, used)
    }
}
