//! A tile as the rows that a tower takes, and what their places add to them. All of it is done on the host.

use drover_runtime::RgbImage;
use drover_shared::folder::{Tower, TowerKind};

/// The patches of one token follow each other, so that merging them is only a change of shape.
pub struct Patches<'a> {
    tower: &'a Tower,
    /// In patches.
    pub columns: usize,
    pub rows: usize,
}

impl<'a> Patches<'a> {
    pub fn new(tower: &'a Tower, tile: &RgbImage) -> Self {
        Self {
            tower,
            columns: tile.width() as usize / tower.patch,
            rows: tile.height() as usize / tower.patch,
        }
    }

    /// Each patch's column and row.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        let (merge, across) = (self.tower.merge, self.columns / self.tower.merge);
        (0..self.columns * self.rows).map(move |index| {
            let (token, within) = (index / merge / merge, index % (merge * merge));
            (token % across * merge + within % merge, token / across * merge + within / merge)
        })
    }

    /// Each patch as `[frames, y, x, colour]`, or with the colour first. Every frame is the same.
    pub fn pixels(&self, tile: &RgbImage, frames: usize, colour_first: bool) -> Vec<f32> {
        let Tower { patch, mean, deviation, .. } = *self.tower;
        let plane = frames * patch * patch;
        let of_patch = |(column, row): (usize, usize)| {
            (0..3 * plane).map(move |index| {
                let (colour, at) =
                    if colour_first { (index / plane, index % plane) } else { (index % 3, index / 3) };
                let pixel =
                    tile[((column * patch + at % patch) as u32, (row * patch + at / patch % patch) as u32)];
                (f32::from(pixel[colour]) / 255.0 - mean[colour]) / deviation[colour]
            })
        };
        self.places().flat_map(of_patch).collect()
    }

    /// For each patch, a weighted sum of the rows of `table`.
    pub fn positions(&self, table: &[f32]) -> Vec<f32> {
        let width = self.tower.width;
        let count = table.len() / width;
        let mut sums = vec![0.0; self.columns * self.rows * width];
        for ((column, row), sum) in self.places().zip(sums.chunks_mut(width)) {
            let terms = match self.tower.kind {
                TowerKind::Idefics { .. } => vec![(row * self.columns + column, 1.0)],
                TowerKind::Gemma { .. } => vec![(column, 1.0), (count / 2 + row, 1.0)],
                TowerKind::Unified { .. } => vec![(2 * column, 1.0), (2 * row + 1, 1.0)],
                TowerKind::Qwen { .. } => {
                    let side = count.isqrt();
                    let (xs, ys) = (between(column, self.columns, side), between(row, self.rows, side));
                    ys.into_iter()
                        .flat_map(|(y, down)| xs.map(|(x, across)| (y * side + x, down * across)))
                        .collect()
                }
            };
            for (index, weight) in terms {
                sum.iter_mut().zip(&table[index * width..]).for_each(|(sum, value)| *sum += weight * value);
            }
        }
        sums
    }

    /// Each patch's cosines, and its sines with their signs, as wide as a head.
    ///
    /// Qwen turns a head as a whole, by the row and then the column. Gemma turns its halves by the column and the row.
    pub fn angles(&self, theta: f64) -> (Vec<f32>, Vec<f32>) {
        let pairs = self.tower.head_width / 4;
        let speeds: Vec<f64> = (0..pairs).map(|pair| theta.powf(-(pair as f64) / pairs as f64)).collect();
        let quarters = |(column, row)| match self.tower.kind {
            TowerKind::Qwen { .. } => [(row, -1.0), (column, -1.0), (row, 1.0), (column, 1.0)],
            _ => [(column, -1.0), (column, 1.0), (row, -1.0), (row, 1.0)],
        };
        let angles = self
            .places()
            .flat_map(quarters)
            .flat_map(|(at, sign)| speeds.iter().map(move |speed| sign * speed * at as f64));
        angles.map(|angle| (angle.cos() as f32, angle.sin() as f32)).unzip()
    }
}

/// Where the `index`th of `count` places lies among `side` that span the same length: two of those, with their weights.
fn between(index: usize, count: usize, side: usize) -> [(usize, f32); 2] {
    let place = (index * (side - 1)) as f32 / (count - 1).max(1) as f32;
    [(place as usize, 1.0 - place.fract()), ((place as usize + 1).min(side - 1), place.fract())]
}
