//! From a vector for each token to one for the input.

use drover_shared::folder::Pooling;

pub fn pool(kind: Pooling, rows: &[Vec<f32>]) -> Vec<f32> {
    let count = rows.len() as f32;
    let width = rows.first().map_or(0, Vec::len);
    // Positions count from one.
    let weighted = |weight: &dyn Fn(f32) -> f32| {
        let mut sums = vec![0.0; width];
        for (index, row) in rows.iter().enumerate() {
            let weight = weight(index as f32 + 1.0);
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
        }
        sums
    };
    match kind {
        Pooling::First => rows.first().cloned().unwrap_or_default(),
        Pooling::Last => rows.last().cloned().unwrap_or_default(),
        Pooling::Max => {
            (0..width).map(|at| rows.iter().map(|row| row[at]).fold(f32::NAN, f32::max)).collect()
        }
        Pooling::Mean => weighted(&|_| 1.0 / count),
        Pooling::SumOverRoot => weighted(&|_| 1.0 / count.sqrt()),
        Pooling::WeightedMean => weighted(&|position| 2.0 * position / (count * (count + 1.0))),
    }
}
