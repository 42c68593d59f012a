//! The project's speed targets, and how a race is judged against them.

use std::fmt;

use crate::{
    contender::{ActixLayer, AxumLayer, Contender, Kind},
    ours::{
        Algorithm::{SlidingLog, TokenBucket},
        Interface, Ours, Variant,
    },
    race::{Race, Round, Standing},
    report::figure,
    stats,
    store::ROUND_TRIP,
};

/// Unless its name says otherwise, a goal is a ratio of decisions a second, and holds for the fixed
/// window and the token bucket.
#[derive(Debug, Clone, Copy)]
pub enum Goal {
    /// Against the fastest of the exact peers that were run.
    TimesExactPeer(f64),
    TimesNoSync(f64),
    TimesBaseline(f64),
    /// Over HTTP, governor is tower_governor.
    TimesGovernor(f64),
    TimesBareServer(f64),
    TimesOneRule(f64),
    LogTimesBucket(f64),
    LatencyTimesBaseline(f64),
    P99UnderRoundTrip,
    CallsPerThousandRefusals(f64),
    WritesPerDecision(f64),
}

/// A measured figure beside what it should be.
#[derive(Debug)]
pub struct Target {
    pub scenario: &'static str,
    pub contender: Contender,
    pub measure: String,
    pub measured: f64,
    /// The least and the most of a ratio that is taken round by round.
    pub spread: Option<(f64, f64)>,
    pub bound: Bound,
}

#[derive(Debug, Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
    Between(f64, f64),
}

/// Every target of the race for which both sides were run.
pub fn of(race: &Race) -> Vec<Target> {
    let mut targets = Vec::new();
    for goal in race.scenario.goals {
        for standing in &race.standings {
            if let Contender::Ours(ours) = standing.contender
                && race.scenario.variants.first() == Some(&ours.variant)
                && goal.applies_to(ours)
            {
                targets.extend(goal.judge(race, ours, standing));
            }
        }
    }
    targets
}

impl Goal {
    fn applies_to(self, ours: Ours) -> bool {
        match self {
            Self::TimesOneRule(_) => ours.interface == Interface::ThreeRules,
            Self::LogTimesBucket(_) => ours.algorithm == SlidingLog,
            _ => ours.algorithm != SlidingLog,
        }
    }

    fn judge(self, race: &Race, ours: Ours, standing: &Standing) -> Option<Target> {
        let target = |measure: &str, measured, bound| Target {
            scenario: race.scenario.name,
            contender: standing.contender,
            measure: measure.to_owned(),
            measured,
            spread: None,
            bound,
        };
        // Round by round, since the machine's speed drifts from one round to the next.
        let ratio = |name, figure: fn(&Round) -> f64, rival, bound| {
            let pairs = standing.rounds.iter().zip(&race.standing(rival)?.rounds);
            let ratios: Vec<_> = pairs
                .map(|(own, other)| figure(own) / figure(other))
                .collect();
            let [least, median, most] =
                [0.0, 0.5, 1.0].map(|share| stats::quantile(ratios.iter().copied(), share));
            Some(Target {
                spread: Some((least, most)),
                ..target(&format!("{name} / {rival}"), median, bound)
            })
        };
        let rate = |rival, least| ratio("rate", Round::rate, rival, Bound::AtLeast(least));
        match (self, ours.interface) {
            (Self::TimesExactPeer(least), _) => {
                let peers = race.standings.iter();
                let fastest = peers
                    .filter(|peer| peer.contender.kind() == Kind::ExactPeer)
                    .max_by(|a, b| a.rate().total_cmp(&b.rate()))?;
                rate(fastest.contender, least)
            }
            (Self::TimesNoSync(least), _) => {
                let variant = Variant::NoSync;
                rate(Contender::Ours(Ours { variant, ..ours }), least)
            }
            (Self::TimesBaseline(least), _) => rate(Contender::Baseline, least),
            (Self::TimesGovernor(least), Interface::Direct) => rate(Contender::Governor, least),
            (Self::TimesGovernor(least), _) => rate(Contender::Axum(AxumLayer::Governor), least),
            (Self::TimesBareServer(least), Interface::Axum) => {
                rate(Contender::Axum(AxumLayer::Bare), least)
            }
            (Self::TimesBareServer(least), _) => rate(Contender::Actix(ActixLayer::Bare), least),
            (Self::TimesOneRule(least), _) => {
                let interface = Interface::Direct;
                rate(Contender::Ours(Ours { interface, ..ours }), least)
            }
            (Self::LogTimesBucket(least), _) => {
                let algorithm = TokenBucket;
                rate(Contender::Ours(Ours { algorithm, ..ours }), least)
            }
            (Self::LatencyTimesBaseline(most), _) => ratio(
                "median latency",
                |round| round.sample.p50_micros,
                Contender::Baseline,
                Bound::AtMost(most),
            ),
            (Self::P99UnderRoundTrip, _) => Some(target(
                "p99, µs",
                standing.p99_micros(),
                Bound::Under(ROUND_TRIP.as_secs_f64() * 1e6),
            )),
            (Self::CallsPerThousandRefusals(bound), _) => Some(target(
                "Redis calls per 1,000 refusals",
                standing.calls_per_thousand(),
                Bound::Under(bound),
            )),
            (Self::WritesPerDecision(most), _) => Some(target(
                "Redis keys written per decision",
                standing.writes_per_decision(),
                Bound::AtMost(most),
            )),
        }
    }
}

impl Target {
    pub fn is_met(&self) -> bool {
        match self.bound {
            Bound::AtLeast(bound) => self.measured >= bound,
            Bound::AtMost(bound) => self.measured <= bound,
            Bound::Under(bound) => self.measured < bound,
            Bound::Between(least, most) => (least..=most).contains(&self.measured),
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AtLeast(bound) => write!(f, "at least {}", figure(bound)),
            Self::AtMost(bound) => write!(f, "at most {}", figure(bound)),
            Self::Under(bound) => write!(f, "under {}", figure(bound)),
            Self::Between(least, most) if least == most => write!(f, "exactly {}", figure(least)),
            Self::Between(least, most) => write!(f, "{} to {}", figure(least), figure(most)),
        }
    }
}
