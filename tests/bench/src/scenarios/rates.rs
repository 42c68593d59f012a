//! Decisions a second. The contenders take turns, round after round, until the figures are sure.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{LIMIT, Scenario};
use crate::{
    contender::{
        BUCKET,
        Contender::{self, Baseline, Extensible, Governor},
        UNREACHABLE, WINDOW,
    },
    driver::{Load, Sample, Subject},
    options::Options,
    report::{Findings, Table},
    stats::{Bound, Estimate},
    store::{Store, Usage},
};

pub const MANY_UIDS: Scenario = Scenario {
    name: "many-uids",
    title: "100,000 uids",
    run: |options, findings| {
        let uids = 100_000;
        // Enough for 50 million decisions a second, and no more: a bucket that refilled between
        // two visits would lose its key, and Redis would hold fewer uids than stated.
        let seconds = options.round.as_secs_f64() * f64::from(options.max_rounds);
        let race = Race {
            uids,
            count: ((50e6 * seconds / f64::from(uids)) as u32).max(LIMIT),
            is_flood: false,
            rivals: &[(Extensible, 2.0), (Baseline, 2.0)],
        };
        race.run(options, findings)
    },
};

pub const HOT_UID: Scenario = Scenario {
    name: "hot-uid",
    title: "One hot uid",
    run: |options, findings| {
        let race = Race {
            uids: 1,
            count: UNREACHABLE,
            is_flood: false,
            rivals: &[(Extensible, 7.0), (Baseline, 8.0)],
        };
        race.run(options, findings)
    },
};

pub const FLOOD: Scenario = Scenario {
    name: "flood",
    title: "Flood over the limit",
    run: |options, findings| {
        let race = Race {
            uids: 1,
            count: LIMIT,
            is_flood: true,
            rivals: &[(Governor, 0.7)],
        };
        race.run(options, findings)
    },
};

const CONTENDERS: [Contender; 5] = [WINDOW, BUCKET, Baseline, Extensible, Governor];
const TASKS: usize = 256;

/// For each million refusals of a flood.
const MAX_CALLS: f64 = 1_000.0;

struct Race {
    uids: u32,
    count: u32,
    /// Whether the uid is over its limit. Otherwise every check must be allowed.
    is_flood: bool,
    /// How many times each one's rate this limiter's should be.
    rivals: &'static [(Contender, f64)],
}

/// A contender with a server of its own, so that its figures do not depend on who else runs.
struct Entrant {
    contender: Contender,
    subject: Box<dyn Subject>,
    store: Store,
    rounds: Vec<Round>,
}

struct Round {
    sample: Sample,
    redis: Usage,
}

struct Ratio {
    ours: Contender,
    rival: Contender,
    estimate: Estimate,
    least: f64,
}

impl Race {
    fn run(&self, options: &Options, findings: &mut Findings) -> Result<Table> {
        let warm_up = |contender| self.warm_up(contender).context(contender);
        let entrants: Result<Vec<_>> = CONTENDERS.into_iter().map(warm_up).collect();
        let mut entrants = entrants?;

        let mut rounds = 0;
        let note = loop {
            // In a new order each round, so that none always runs first or behind the same one.
            let mut turns: Vec<_> = entrants.iter_mut().collect();
            fastrand::shuffle(&mut turns);
            for entrant in turns {
                let round = self.round(entrant, options.round);
                entrant.rounds.push(round.context(entrant.contender)?);
            }
            rounds += 1;
            let rates = entrants.iter().map(|entrant| entrant.median(Round::rate));
            let ratios = self
                .ratios(&entrants)
                .into_iter()
                .map(|ratio| ratio.estimate);
            if let Some(note) = options.stop_after(rounds, &Vec::from_iter(rates.chain(ratios))) {
                break note;
            }
        };

        for ratio in self.ratios(&entrants) {
            let measure = format!("rate / {}", ratio.rival);
            findings.target(
                ratio.ours,
                &measure,
                ratio.estimate,
                Bound::AtLeast(ratio.least),
            );
        }
        let mut table = Table::new(
            &["contender"],
            &[
                "thousands/s",
                "Redis CPU µs/decision",
                "Redis calls/million",
            ],
        );
        for entrant in &entrants {
            let calls = entrant.median(|round| 1e6 * round.redis.calls / round.decisions());
            table.row([
                entrant.contender.to_string(),
                entrant.median(|round| round.rate() / 1e3).to_string(),
                (entrant.median(|round| round.redis.cpu_micros / round.decisions())).to_string(),
                calls.to_string(),
            ]);
            if self.is_flood && entrant.is_ours() {
                let measure = "Redis calls per million refusals";
                findings.target(entrant.contender, measure, calls, Bound::AtMost(MAX_CALLS));
            }
        }
        table.note(note);
        Ok(table)
    }

    fn load(&self) -> Load {
        Load {
            uids: self.uids,
            tasks: TASKS,
        }
    }

    /// Visits every uid once, so that the rounds measure a steady state, and spends a flood's limit.
    fn warm_up(&self, contender: Contender) -> Result<Entrant> {
        let store = Store::start();
        let subject = contender.start(&store, self.count)?;
        subject.sweep(self.load(), self.uids.max(2 * LIMIT).into())?;
        store.usage_once_quiet()?;
        Ok(Entrant {
            contender,
            subject,
            store,
            rounds: Vec::new(),
        })
    }

    fn round(&self, entrant: &Entrant, time: Duration) -> Result<Round> {
        let before = entrant.store.usage()?;
        let sample = entrant.subject.drive(self.load(), time)?;
        let redis = entrant.store.usage_once_quiet()?.since(before);

        let (allowed, refused) = (sample.allowed, sample.refused);
        ensure!(sample.decisions() > 0, "made no decision in a round");
        if self.is_flood {
            // A bucket may gain a token during the round.
            ensure!(
                allowed <= refused.div_ceil(1_000),
                "allowed {allowed} and refused {refused} of a flood"
            );
        } else {
            ensure!(refused == 0, "refused {refused} requests within the limit");
        }
        Ok(Round { sample, redis })
    }

    /// Round by round, since the machine's speed drifts from one round to the next.
    fn ratios(&self, entrants: &[Entrant]) -> Vec<Ratio> {
        let mut ratios = Vec::new();
        for other in entrants {
            let Some(&(rival, least)) = self
                .rivals
                .iter()
                .find(|(rival, _)| *rival == other.contender)
            else {
                continue;
            };
            for own in entrants.iter().filter(|entrant| entrant.is_ours()) {
                let pairs = own.rounds.iter().zip(&other.rounds);
                ratios.push(Ratio {
                    ours: own.contender,
                    rival,
                    estimate: Estimate::median(pairs.map(|(own, other)| own.rate() / other.rate())),
                    least,
                });
            }
        }
        ratios
    }
}

impl Entrant {
    fn is_ours(&self) -> bool {
        matches!(self.contender, Contender::Exact(_))
    }

    fn median(&self, figure: impl Fn(&Round) -> f64) -> Estimate {
        Estimate::median(self.rounds.iter().map(figure))
    }
}

impl Round {
    fn decisions(&self) -> f64 {
        self.sample.decisions() as f64
    }

    fn rate(&self) -> f64 {
        self.decisions() / self.sample.elapsed.as_secs_f64()
    }
}
