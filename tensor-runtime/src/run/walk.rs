//! The one walk of a plan's steps. A backend says what a launch, an inspection or a read does, and nothing else.

use tensor_abi::{Address, Counted, Counting, Inspect, Launch, MAX_LOOP_DEPTH, Plan, Register, Step};

use crate::error::{Result, error};

pub(crate) enum Visit<'a> {
    Launch(&'a Launch),
    Inspect(&'a Inspect),
    /// Reads the `i64` at an address, once all that was launched has run. It decides how many steps a loop takes.
    Read(&'a Address, &'a mut i64),
}

/// Where a walk has got to.
pub(crate) struct Cursor<'a> {
    pub sizes: &'a [i64],
    /// How many launches stand before this step. A loop's body counts once.
    pub launch: usize,
    /// How many loops are around it.
    pub depth: usize,
    counters: [isize; MAX_LOOP_DEPTH],
}

impl<'a> Cursor<'a> {
    /// Outside any loop.
    #[inline]
    pub fn new(sizes: &'a [i64]) -> Cursor<'a> {
        Cursor { sizes, launch: 0, depth: 0, counters: [0; _] }
    }

    #[inline]
    pub fn size(&self, register: Register) -> i64 {
        self.sizes[register as usize]
    }

    /// How many steps lie before the current one, in the open loop that has `depth` others around it.
    #[cfg(feature = "std")]
    pub fn steps_taken(&self, depth: usize) -> i64 {
        self.counters[depth] as i64
    }

    /// The bytes from the address's base. Only an empty tensor's can be negative, or can wrap.
    #[inline(always)]
    pub fn offset(&self, address: &Address) -> i64 {
        let mut offset = self.size(address.offset);
        for (&stride, &counter) in address.strides.iter().zip(&self.counters) {
            offset = offset.wrapping_add(self.size(stride).wrapping_mul(counter as i64));
        }
        offset
    }

    fn steps(&mut self, steps: &[Step], visit: &mut impl FnMut(Visit<'_>, &Cursor<'_>) -> Result<()>) -> Result<()> {
        for step in steps {
            match step {
                Step::Launch(launch) => {
                    visit(Visit::Launch(launch), self)?;
                    self.launch += 1;
                }
                Step::Inspect(inspect) => visit(Visit::Inspect(inspect), self)?,
                Step::Repeat { count, counted, body } => {
                    self.repeat(self.size(*count), counted.as_ref(), body, visit)?
                }
            }
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        count: i64,
        counted: Option<&Counted>,
        body: &[Step],
        visit: &mut impl FnMut(Visit<'_>, &Cursor<'_>) -> Result<()>,
    ) -> Result<()> {
        let (first, depth, mut counter, mut end) = (self.launch, self.depth, 0, count);
        // Whatever number is read, no counter leaves `0..count` in a loop whose addresses depend on it.
        if let Some(Counted { number, counting, .. }) = counted {
            visit(Visit::Read(number, &mut end), self)?;
            match counting {
                Counting::First => end = end.min(count),
                Counting::Last => (counter, end) = (count - end.min(count).max(0), count),
                Counting::Rising | Counting::Unbounded => {}
            }
        }
        let rising = counted.filter(|counted| matches!(counted.counting, Counting::Rising | Counting::Unbounded));
        let mut after = None;
        while counter < end {
            if let Some(Counted { counting: Counting::Rising, label, .. }) = rising.filter(|_| counter >= count) {
                return Err(error!(Loop, "the `while_loop` at {label} has not ended after `max = {count}` steps"));
            }
            (self.counters[depth], self.depth) = (counter as isize, depth + 1);
            self.steps(body, visit)?;
            (after, self.launch, self.depth) = (Some(self.launch), first, depth);
            if let Some(Counted { number, .. }) = rising {
                visit(Visit::Read(number, &mut end), self)?;
            }
            counter += 1;
        }
        self.launch = after.unwrap_or_else(|| first + launches(body));
        Ok(())
    }
}

/// How many launches stand in `steps`.
pub(crate) fn launches(steps: &[Step]) -> usize {
    let count = |step: &Step| match step {
        Step::Launch(_) => 1,
        Step::Inspect(_) => 0,
        Step::Repeat { body, .. } => launches(body),
    };
    steps.iter().map(count).sum()
}

/// Visits all steps but the first `skipped` in the order in which they run, with loops unrolled.
#[inline]
pub(crate) fn walk(
    plan: &Plan,
    sizes: &[i64],
    skipped: usize,
    visit: &mut impl FnMut(Visit<'_>, &Cursor<'_>) -> Result<()>,
) -> Result<()> {
    let (before, steps) = plan.steps.split_at(skipped);
    Cursor { launch: launches(before), ..Cursor::new(sizes) }.steps(steps, visit)
}
