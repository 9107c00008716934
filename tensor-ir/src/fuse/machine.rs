//! Whether a legal fusion pays depends on the machine. These are the questions, and a CPU's answers.

use super::groups::Space;
use super::region::Region;
use super::stage::Stage;

pub trait Machine {
    /// A GPU shares a kernel's finish among threads, reads integers as fast as floats, and can take any operand of
    /// attention in 16 bits.
    fn is_gpu(&self) -> bool;

    /// Says why these stages should not be one kernel, though they could be.
    fn check(&self, region: &Region, stages: &[&Stage], space: &Space) -> Result<(), &'static str>;
}

/// The most instructions an element that are worth doing one at a time, to save a pass through memory.
const SCALAR_COST: i64 = 6;
/// A row this narrow is cheaper to read again than to have an elementary function computed for it alone.
const NARROW_ROW: i64 = 8;
const FUNCTION_COST: i64 = 24;

/// Keeps vector code apart from code that cannot be.
pub struct Cpu;

impl Machine for Cpu {
    fn is_gpu(&self) -> bool {
        false
    }

    fn check(&self, _: &Region, stages: &[&Stage], space: &Space) -> Result<(), &'static str> {
        let stages: Vec<&Stage> = stages.iter().copied().filter(|stage| !stage.in_finish).collect();
        let mut wide = stages.clone();
        match space {
            Space::Rows(rows) => {
                wide.retain(|stage| stage.count != *rows);
                let is_narrow = |stage: &&Stage| stage.count.at_most(&(rows * NARROW_ROW));
                let is_costly = |stage: &&Stage| stage.count == *rows && !stage.scalar && stage.cost >= FUNCTION_COST;
                if rows.estimate() >= 64 && wide.iter().all(is_narrow) && stages.iter().any(is_costly) {
                    return Err("the rows are so narrow that this is faster on many of them at once");
                }
            }
            Space::Tile(columns) => {
                if stages.iter().any(|stage| stage.run.div_exact(columns).is_none()) {
                    return Err("its addresses do not follow the rows of the matmul");
                } else if stages.iter().any(|stage| stage.scalar) && columns.estimate() >= 16 {
                    return Err("one is vector code and the other cannot be");
                } else if columns.estimate() < 4 && stages[0].count.estimate() > 256 {
                    return Err("the matmul has too few columns to fill a vector");
                }
            }
            _ => wide.retain(|stage| stage.count.estimate() > 16),
        }
        let vector_cost: i64 = wide.iter().filter(|stage| !stage.scalar).map(|stage| stage.cost).sum();
        if wide.iter().any(|stage| stage.scalar) && vector_cost > SCALAR_COST {
            return Err("one is vector code and the other cannot be");
        }
        Ok(())
    }
}
