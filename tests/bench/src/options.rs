//! The command line.

use std::{collections::BTreeSet, num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Parser, builder::PossibleValuesParser};

use crate::{contender::Contender, scenario, studies};

/// Measures this rate limiter beside its peers. Needs wrk, and a Redis server of version 7.2 or
/// later: REDIS_SERVER names the binary when the one on PATH will not do.
#[derive(Debug, Parser)]
#[command(bin_name = "tests/bench/run")]
pub struct Options {
    /// Run only these scenarios, separated by commas
    #[arg(short, long, value_delimiter = ',', value_parser = scenario_names())]
    scenarios: Vec<String>,

    /// Run only these contenders, separated by commas. An HTTP contender answers to its framework,
    /// its middleware, or both, as in axum/token-bucket
    #[arg(short, long, value_delimiter = ',')]
    contenders: Vec<String>,

    /// Rounds, of which the median is reported
    #[arg(short, long, default_value = "5")]
    pub rounds: NonZeroUsize,

    /// Seconds for each contender in each round. wrk rounds them up to a whole number
    #[arg(short = 't', long = "seconds", value_name = "SECONDS", default_value = "0.7", value_parser = seconds)]
    pub round: Duration,

    /// Also draw the run as a bar chart in this file
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
}

impl Options {
    pub fn from_command_line() -> Result<Self> {
        let options = Self::parse();
        let known: Vec<Contender> = scenario::all()
            .into_iter()
            .flat_map(|scenario| scenario.contenders().collect::<Vec<_>>())
            .chain(studies::heavy_contenders())
            .collect();
        for name in &options.contenders {
            ensure!(
                known.iter().any(|contender| contender.answers_to(name)),
                "no contender is called {name:?}; choose from {:?}",
                known
                    .iter()
                    .map(Contender::to_string)
                    .collect::<BTreeSet<_>>(),
            );
        }
        Ok(options)
    }

    pub fn wants_scenario(&self, name: &str) -> bool {
        self.scenarios.is_empty() || self.scenarios.iter().any(|wanted| wanted == name)
    }

    pub fn wants(&self, contender: Contender) -> bool {
        self.contenders.is_empty()
            || self
                .contenders
                .iter()
                .any(|name| contender.answers_to(name))
    }
}

fn scenario_names() -> PossibleValuesParser {
    let races = scenario::all().into_iter().map(|scenario| scenario.name);
    PossibleValuesParser::new(races.chain(studies::ALL.map(|study| study.name)))
}

fn seconds(text: &str) -> Result<Duration> {
    let span = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!span.is_zero(), "a round needs some time");
    Ok(span)
}
