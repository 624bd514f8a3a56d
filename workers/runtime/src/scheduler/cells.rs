//! Counts cached tokens, so that one which several sequences share counts once.

/// Stands for one token's place in the engine's cache.
#[derive(Clone, Copy)]
pub struct Cell(u32);

#[derive(Default)]
pub struct Cells {
    counts: Vec<Counts>,
    vacant: Vec<Cell>,
    pinned: usize,
}

#[derive(Default)]
struct Counts {
    /// Sequences that hold the cell.
    holders: u16,
    /// Those of them that are running.
    pins: u16,
}

impl Cells {
    pub fn used(&self) -> usize {
        self.counts.len() - self.vacant.len()
    }

    pub fn pinned(&self) -> usize {
        self.pinned
    }

    pub fn is_pinned(&self, cell: Cell) -> bool {
        self.counts[cell.0 as usize].pins > 0
    }

    /// Appends `count` new cells to `cells`.
    pub fn allocate(&mut self, count: usize, cells: &mut Vec<Cell>) {
        for _ in 0..count {
            let cell = self.vacant.pop().unwrap_or_else(|| {
                self.counts.push(Counts::default());
                Cell(self.counts.len() as u32 - 1)
            });
            self.counts[cell.0 as usize].holders = 1;
            cells.push(cell);
        }
    }

    pub fn share(&mut self, cells: &[Cell]) {
        for cell in cells {
            self.counts[cell.0 as usize].holders += 1;
        }
    }

    pub fn release(&mut self, cells: impl IntoIterator<Item = Cell>) {
        for cell in cells {
            let counts = &mut self.counts[cell.0 as usize];
            counts.holders -= 1;
            if counts.holders == 0 {
                self.vacant.push(cell);
            }
        }
    }

    pub fn pin(&mut self, cells: &[Cell]) {
        for cell in cells {
            let counts = &mut self.counts[cell.0 as usize];
            self.pinned += usize::from(counts.pins == 0);
            counts.pins += 1;
        }
    }

    pub fn unpin(&mut self, cells: &[Cell]) {
        for cell in cells {
            let counts = &mut self.counts[cell.0 as usize];
            counts.pins -= 1;
            self.pinned -= usize::from(counts.pins == 0);
        }
    }
}
