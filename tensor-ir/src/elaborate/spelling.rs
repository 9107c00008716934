//! The nearest name to one that is misspelt.

/// Names that PyTorch and NumPy users reach for, and ours.
const FOREIGN: [(&str, &str); 14] = [
    ("view", "reshape"),
    ("where", "select"),
    ("concat", "cat"),
    ("concatenate", "cat"),
    ("mm", "matmul"),
    ("bmm", "matmul"),
    ("dot", "matmul"),
    ("amax", "max"),
    ("amin", "min"),
    ("clip", "clamp"),
    ("dim", "rank"),
    ("backward", "grad"),
    ("scaled_dot_product_attention", "attention"),
    ("BatchNorm2d", "BatchNorm"),
];

/// "; did you mean `name`?", or nothing if no name is near.
pub(super) fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let foreign = FOREIGN.iter().find(|(theirs, _)| *theirs == wrong).map(|(_, ours)| *ours);
    let allowed = (wrong.len() / 3).clamp(1, 4);
    let near = known.into_iter().filter_map(|name| match name {
        _ if Some(name) == foreign => Some((0, name)),
        _ if name == wrong || wrong.len() > 64 || name.len().abs_diff(wrong.len()) > allowed => None,
        _ => Some((distance(wrong, name), name)).filter(|&(edits, _)| edits <= allowed && edits < wrong.len()),
    });
    near.min_by_key(|&(edits, _)| edits).map(|(_, name)| format!("; did you mean `{name}`?")).unwrap_or_default()
}

/// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
fn distance(a: &str, b: &str) -> usize {
    let (a, b) = (a.to_ascii_lowercase().into_bytes(), b.to_ascii_lowercase().into_bytes());
    let mut table = vec![vec![0; b.len() + 1]; a.len() + 1];
    for i in 0..=a.len() {
        for j in 0..=b.len() {
            table[i][j] = if i == 0 || j == 0 {
                i + j
            } else {
                let swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
                let replace = table[i - 1][j - 1] + usize::from(a[i - 1] != b[j - 1]);
                let best = replace.min(table[i - 1][j] + 1).min(table[i][j - 1] + 1);
                if swapped { best.min(table[i - 2][j - 2] + 1) } else { best }
            };
        }
    }
    table[a.len()][b.len()]
}

/// "`a`, `b`, `c`", cut short if there are many.
pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut quoted: Vec<String> = names.into_iter().take(13).map(|name| format!("`{name}`")).collect();
    if quoted.len() == 13 {
        quoted[12] = "…".into();
    }
    if quoted.is_empty() { "none".into() } else { quoted.join(", ") }
}
