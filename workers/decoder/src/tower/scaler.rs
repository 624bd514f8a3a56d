//! The size at which each tower sees an image, and the tokens around it. These follow the processors of `transformers`.

use std::sync::Arc;

use drover_folder::Folder;
use drover_runtime::most_image_tokens;
use drover_runtime::{EngineError, Pixels, RgbImage, Segment, Tile, Tokenizer, Vision};
use drover_shared::folder::{Bidirectional, Tower, TowerKind};
use image::imageops::{self, FilterType};

type Size = (usize, usize);

/// SmolVLM's processor scales no image past this.
const MAX_EDGE: usize = 4096;

pub struct Scaler {
    tower: Tower,
    tokenizer: Arc<dyn Tokenizer>,
    most_tokens: usize,
    is_bidirectional: bool,
}

impl Scaler {
    /// `None` for a model without vision.
    pub fn of(folder: &Folder, tokenizer: Arc<dyn Tokenizer>, on_gpu: bool) -> Option<Arc<dyn Vision>> {
        let is_bidirectional = folder.family.bidirectional_images != Bidirectional::Nowhere;
        let (tower, most_tokens) = (folder.tower.clone()?, most_image_tokens(on_gpu));
        Some(Arc::new(Self { tower, tokenizer, most_tokens, is_bidirectional }))
    }

    /// The width and the height that the image is scaled to, in one step or two.
    fn sizes(&self, size: Size) -> Vec<Size> {
        let side = self.tower.token_side();
        match self.tower.kind {
            TowerKind::Idefics { tile, longest_edge: None } => vec![(tile, tile)],
            TowerKind::Idefics { tile, longest_edge: Some(edge) } => {
                let first =
                    with_longest(size, |_| edge.min(MAX_EDGE), |short| short.next_multiple_of(2).max(1));
                let in_tiles = |length: usize| length.max(1).next_multiple_of(tile);
                vec![first, with_longest(first, in_tiles, in_tiles)]
            }
            TowerKind::Qwen { least_pixels, most_pixels, .. } => {
                let most_pixels = most_pixels.min(self.most_tokens * side * side);
                let nearest = in_tokens(size, side, 1.0, f64::round_ties_even);
                let towards = |pixels: usize| (pixels as f64 / (size.0 * size.1) as f64).sqrt();
                let (columns, rows) = match nearest.0 * nearest.1 * side * side {
                    pixels if pixels > most_pixels => in_tokens(size, side, towards(most_pixels), f64::floor),
                    pixels if pixels < least_pixels => {
                        in_tokens(size, side, towards(least_pixels.min(most_pixels)), f64::ceil)
                    }
                    _ => nearest,
                };
                vec![(columns.max(1) * side, rows.max(1) * side)]
            }
            TowerKind::Gemma { tokens, .. } | TowerKind::Unified { tokens, .. } => {
                let factor = ((tokens * side * side) as f64 / (size.0 * size.1) as f64).sqrt();
                let (columns, rows) = in_tokens(size, side, factor, f64::floor);
                vec![(columns.clamp(1, tokens) * side, rows.clamp(1, tokens) * side)]
            }
        }
    }

    fn tile(&self, (width, height): Size) -> Segment {
        let (columns, rows) = (width / self.tower.token_side(), height / self.tower.token_side());
        let positions =
            if let TowerKind::Qwen { .. } = self.tower.kind { columns.max(rows) } else { columns * rows };
        Segment::Tile(Tile { tokens: columns * rows, positions, is_bidirectional: self.is_bidirectional })
    }

    /// SmolVLM reads each tile after its row and column, and then the whole image at the size of one.
    fn tiled(&self, size: Size, tile: usize) -> Result<Vec<Segment>, EngineError> {
        const FRAME: &str = "<fake_token_around_image>";
        let text = |text: String| self.tokenizer.encode(&text).map(Segment::Text);
        let (mut segments, mut before) = (Vec::new(), "");
        for (column, row) in grid(size, tile) {
            let line = if column == 0 && row > 0 { "\n" } else { "" };
            segments.extend([
                text(format!("{line}{FRAME}<row_{}_col_{}>", row + 1, column + 1))?,
                self.tile((tile, tile)),
            ]);
            before = "\n\n";
        }
        segments.extend([
            text(format!("{before}{FRAME}<global-img>"))?,
            self.tile((tile, tile)),
            text(FRAME.into())?,
        ]);
        Ok(segments)
    }
}

impl Vision for Scaler {
    fn layout(&self, width: u32, height: u32) -> Result<Vec<Segment>, EngineError> {
        let size = self.sizes((width as usize, height as usize)).pop().unwrap_or_default();
        match (self.tower.kind, self.tower.frame) {
            (TowerKind::Idefics { tile, .. }, _) => self.tiled(size, tile),
            (_, Some([open, close])) if (open.max(close) as usize) < self.tokenizer.size() => {
                Ok(vec![Segment::Text(vec![open]), self.tile(size), Segment::Text(vec![close])])
            }
            _ => Err(EngineError::Invalid("its tokenizer lacks the tokens that go around an image".into())),
        }
    }

    fn prepare(&self, image: &RgbImage) -> Result<Vec<Pixels>, EngineError> {
        let filter = if let TowerKind::Idefics { .. } = self.tower.kind {
            FilterType::Lanczos3
        } else {
            FilterType::CatmullRom
        };
        let resize = |image: &RgbImage, (width, height): Size| {
            imageops::resize(image, width as u32, height as u32, filter)
        };
        let sizes = self.sizes((image.width() as usize, image.height() as usize));
        let scaled = sizes[1..].iter().fold(resize(image, sizes[0]), |image, &size| resize(&image, size));
        let TowerKind::Idefics { tile, .. } = self.tower.kind else { return Ok(vec![Box::new(scaled)]) };
        let crop = |(column, row): Size| {
            let [x, y, side] = [column * tile, row * tile, tile].map(|it| it as u32);
            imageops::crop_imm(&scaled, x, y, side, side).to_image()
        };
        let tiles = grid(sizes[sizes.len() - 1], tile).map(crop).chain([resize(&scaled, (tile, tile))]);
        Ok(tiles.map(|tile| Box::new(tile) as Pixels).collect())
    }
}

/// Each tile's column and row. An image that is one tile has none.
fn grid(size: Size, tile: usize) -> impl Iterator<Item = Size> {
    let (columns, rows) = if size == (tile, tile) { (0, 0) } else { (size.0 / tile, size.1 / tile) };
    (0..rows).flat_map(move |row| (0..columns).map(move |column| (column, row)))
}

/// Changes the longer side, has the other keep the proportion, and then rounds that.
fn with_longest(
    (width, height): Size,
    long: impl Fn(usize) -> usize,
    short: impl Fn(usize) -> usize,
) -> Size {
    let aspect = width as f64 / height as f64;
    match width >= height {
        true => (long(width), short((long(width) as f64 / aspect) as usize)),
        false => (short((long(height) as f64 * aspect) as usize), long(height)),
    }
}

fn in_tokens((width, height): Size, side: usize, factor: f64, round: fn(f64) -> f64) -> Size {
    [width, height].map(|length| round(length as f64 * factor / side as f64) as usize).into()
}
