//! Draws a loss curve as text.

const COLUMNS: usize = 64;
const ROWS: usize = 12;

/// The curve of `losses`, the first of which belongs to step `first`. Each column is the mean of its steps.
pub fn losses(losses: &[f32], first: usize) -> String {
    let mean = |part: &[f32]| part.iter().sum::<f32>() / part.len() as f32;
    let means: Vec<f32> = losses.chunks(losses.len().div_ceil(COLUMNS).max(1)).map(mean).collect();
    let finite = || means.iter().copied().filter(|mean| mean.is_finite());
    let (Some(low), Some(high)) = (finite().reduce(f32::min), finite().reduce(f32::max)) else {
        return String::new();
    };
    let row_height = ((high - low) / (ROWS - 1) as f32).max(1e-4);

    let mut plot = String::new();
    for row in (0..ROWS).rev() {
        let mark = |&mean: &f32| if ((mean - low) / row_height).round() == row as f32 { '*' } else { ' ' };
        let marks: String = means.iter().map(mark).collect();
        plot += &format!("{:8.3} |{}\n", low + row as f32 * row_height, marks.trim_end());
    }
    let start = format!("step {first}");
    let room = means.len().saturating_sub(start.len() + 1);
    plot + &format!("{:8} +{}\n{:10}{start} {:>room$}\n", "", "-".repeat(means.len()), "", first + losses.len())
}
