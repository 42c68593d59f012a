//! The command line.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, builder::PossibleValuesParser, value_parser};

use crate::{scenarios, stats::Estimate};

/// With fewer, an interval spans nearly all the rounds, and may be narrow by luck.
const MIN_ROUNDS: u32 = 11;

/// Measures this rate limiter beside its peers. Needs a Redis server of version 7.2 or later:
/// REDIS_SERVER names the binary when the one on PATH will not do.
#[derive(Debug, Parser)]
#[command(bin_name = "tests/bench/run")]
pub struct Options {
    /// Run only these scenarios, separated by commas
    #[arg(short, long, value_delimiter = ',', value_parser = scenario_names())]
    scenarios: Vec<String>,

    /// Add rounds until each interval is within this many percent of its median
    #[arg(short, long, value_name = "PERCENT", default_value = "5", value_parser = value_parser!(u8).range(..100))]
    pub within: u8,

    /// Stop after this many rounds, however wide the intervals are
    #[arg(short = 'r', long, value_name = "ROUNDS", default_value = "45", value_parser = value_parser!(u32).range(i64::from(MIN_ROUNDS)..))]
    pub max_rounds: u32,

    /// Seconds for each contender in each round
    #[arg(short = 't', long = "seconds", value_name = "SECONDS", default_value = "0.3", value_parser = seconds)]
    pub round: Duration,
}

impl Options {
    pub fn wants(&self, scenario: &str) -> bool {
        self.scenarios.is_empty() || self.scenarios.iter().any(|wanted| wanted == scenario)
    }

    /// A note for the reader if `rounds` that gave `estimates` are enough, or nothing if they are not.
    pub fn stop_after(&self, rounds: u32, estimates: &[Estimate]) -> Option<String> {
        let within = self.within;
        let share = f64::from(within) / 100.0;
        if rounds >= MIN_ROUNDS && estimates.iter().all(|estimate| estimate.is_within(share)) {
            Some(format!(
                "{rounds} rounds brought every rate and ratio within {within}%."
            ))
        } else if rounds >= self.max_rounds {
            Some(format!(
                "At the cap of {rounds} rounds, not every rate and ratio was within {within}%."
            ))
        } else {
            None
        }
    }
}

fn scenario_names() -> PossibleValuesParser {
    PossibleValuesParser::new(scenarios::ALL.map(|scenario| scenario.name))
}

fn seconds(text: &str) -> Result<Duration> {
    let span = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!span.is_zero(), "a round needs some time");
    Ok(span)
}
