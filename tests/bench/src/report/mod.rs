//! The output, in Markdown.

mod table;

use std::{fmt, fs, thread};

use anyhow::{Error, Result};

pub use self::table::Table;
use crate::{
    contender::Contender,
    options::Options,
    stats::{Bound, Estimate, Verdict},
    store::Store,
};

/// What is gathered over the run and printed at its end.
#[derive(Debug, Default)]
pub struct Findings {
    /// The one that is running.
    pub scenario: &'static str,
    targets: Vec<[String; 6]>,
    failures: Vec<String>,
}

impl Findings {
    /// Records a measured figure beside what it should be.
    pub fn target(
        &mut self,
        contender: Contender,
        measure: &str,
        measured: Estimate,
        bound: Bound,
    ) {
        let verdict = match measured.against(bound) {
            Verdict::Met => "met",
            Verdict::Missed => "**missed**",
            Verdict::Undecided => "undecided",
        };
        self.targets.push([
            self.scenario.to_owned(),
            contender.to_string(),
            measure.to_owned(),
            measured.to_string(),
            bound.to_string(),
            verdict.to_owned(),
        ]);
    }

    /// Records a failure, so that the rest of a long run is not lost.
    pub fn fail(&mut self, error: &Error) {
        eprintln!("FAILED: {error:#}");
        self.failures.push(format!("{}: {error:#}", self.scenario));
    }

    pub fn is_complete(&self) -> bool {
        self.failures.is_empty()
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.targets.is_empty() {
            let mut table = Table::new(
                &["scenario", "contender", "measure"],
                &["measured", "target", "result"],
            );
            for target in &self.targets {
                table.row(target.clone());
            }
            writeln!(f, "### Targets\n\n{table}")?;
        }
        if !self.failures.is_empty() {
            writeln!(f, "### Failed, and left out above\n")?;
            for failure in &self.failures {
                writeln!(f, "- {failure}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&figure(self.value))?;
        if self.low < self.high {
            write!(f, " ({}–{})", figure(self.low), figure(self.high))?;
        }
        Ok(())
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AtLeast(least) => write!(f, "at least {}", figure(least)),
            Self::AtMost(most) => write!(f, "at most {}", figure(most)),
            Self::Between(least, most) if least == most => write!(f, "exactly {}", figure(least)),
            Self::Between(least, most) => write!(f, "{} to {}", figure(least), figure(most)),
        }
    }
}

/// The machine, the server and how to read the figures.
pub fn conditions(options: &Options) -> Result<String> {
    let cores = thread::available_parallelism()?;
    let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpu_info
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'))
        .map_or(std::env::consts::ARCH, |(_, model)| model.trim());
    Ok(format!(
        "{} and its clients share {cores} cores ({model}). Rounds last {} s. \
         In brackets is the 95% confidence interval of a median or a percentile.",
        Store::start().version()?,
        options.round.as_secs_f64(),
    ))
}

/// A whole number with thousands separators.
pub fn whole(value: f64) -> String {
    let mut text = format!("{value:.0}");
    if value.is_finite() {
        for position in (1..text.len()).rev().skip(2).step_by(3) {
            text.insert(position, ',');
        }
    }
    text
}

/// About three significant digits.
pub fn figure(value: f64) -> String {
    let text = match value {
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => return whole(value),
    };
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
