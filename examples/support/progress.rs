//! A progress bar on standard error: redrawn in place on a terminal, a line for each tenth in a log.

use std::io::{IsTerminal, stderr};
use std::ops::Range;
use std::time::{Duration, Instant};

const WIDTH: usize = 30;
const REDRAW: Duration = Duration::from_millis(100);

pub struct Progress {
    steps: Range<usize>,
    terminal: bool,
    started: Instant,
    drawn: Instant,
    /// The sum and count of the losses since the bar was last drawn.
    recent: (f32, usize),
}

impl Progress {
    /// A bar for a loop over `steps`, which starts above 0 in a resumed run.
    pub fn new(steps: Range<usize>) -> Progress {
        let now = Instant::now();
        Progress { steps, terminal: stderr().is_terminal(), started: now, drawn: now, recent: (0.0, 0) }
    }

    /// Records that `step` has finished with this loss.
    pub fn update(&mut self, step: usize, loss: f32) {
        self.recent = (self.recent.0 + loss, self.recent.1 + 1);
        let (done, total) = (step + 1, self.steps.end);
        let due = if self.terminal { self.drawn.elapsed() >= REDRAW } else { done.is_multiple_of(total.div_ceil(10)) };
        if !due && done < total {
            return;
        }
        let filled = WIDTH * done / total;
        let each = self.started.elapsed().as_secs_f64() / (done - self.steps.start) as f64;
        let line = format!(
            "[{}{}] {done}/{total}  loss {:.4}  {:.2} ms a step  {:.0} s left",
            "#".repeat(filled),
            "-".repeat(WIDTH - filled),
            self.recent.0 / self.recent.1 as f32,
            each * 1e3,
            each * (total - done) as f64,
        );
        let (start, clear) = if self.terminal { ("\r", "\x1b[K") } else { ("", "") };
        let end = if self.terminal && done < total { "" } else { "\n" };
        eprint!("{start}{line}{clear}{end}");
        (self.drawn, self.recent) = (Instant::now(), (0.0, 0));
    }
}
