use std::io::{self, IsTerminal, Write};

use crate::text::{counted, percent};

const STEPS_PER_REDRAW: u64 = 100_000;

/// A line on standard error, if that is a terminal, that is wiped when this is dropped.
pub(super) struct Progress {
    verb: &'static str,
    steps: u64,
}

impl Progress {
    pub(super) fn new(verb: &'static str) -> Self {
        Self { verb, steps: 0 }
    }

    pub(super) fn advance(&mut self, total: Option<u64>) {
        self.steps += 1;
        if self.steps.is_multiple_of(STEPS_PER_REDRAW) {
            let share = total.map(|total| percent(self.steps, total));
            let (verb, lines) = (self.verb, counted(self.steps, "line"));
            show(&format!("{verb}: {lines}  {}", share.unwrap_or_default()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        show("");
    }
}

/// Overwrites with spaces, which every terminal understands.
fn show(line: &str) {
    if io::stderr().is_terminal() {
        let _ = io::stderr().write_all(format!("\r{line:48}\r").as_bytes());
    }
}
