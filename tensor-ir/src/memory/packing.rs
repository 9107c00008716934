//! Packs blocks with known lifetimes into a short stretch of addresses.

/// `size` units from `start`, alive from moment `first` to moment `last`.
pub struct Block {
    pub storage: usize,
    pub first: usize,
    pub last: usize,
    pub size: i64,
    pub start: i64,
}

/// Sets each block's start, and gives the units that all of them span. The largest are placed first, each in the lowest
/// gap that it fits, so short-lived values keep returning to the same addresses, which are then in the cache.
pub fn pack(blocks: &mut [Block], reuse: bool) -> i64 {
    blocks.sort_by_key(|block| (std::cmp::Reverse(block.size), std::cmp::Reverse(block.last - block.first)));
    // Start, end, first and last moment, in the order of the addresses.
    let mut placed: Vec<(i64, i64, usize, usize)> = Vec::with_capacity(blocks.len());
    for block in blocks {
        for &(start, end, first, last) in &placed {
            if start >= block.start.saturating_add(block.size) {
                break;
            } else if !reuse || first <= block.last && block.first <= last {
                block.start = block.start.max(end);
            }
        }
        let own = (block.start, block.start.saturating_add(block.size), block.first, block.last);
        placed.insert(placed.partition_point(|other| other.0 <= block.start), own);
    }
    placed.iter().map(|&(_, end, ..)| end).max().unwrap_or(0)
}
