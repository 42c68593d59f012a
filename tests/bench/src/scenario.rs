//! The scenarios in which contenders race each other.

use crate::{
    contender::{
        ActixLayer, AxumLayer,
        Contender::{self, *},
        ours,
    },
    options::Options,
    ours::{
        Algorithm::{FixedWindow, SlidingLog, TokenBucket},
        Interface, Variant,
    },
    store::Topology,
    subject::{Distribution, Load, UNREACHABLE},
    targets::Goal::{self, *},
};

/// The limit that a flood exceeds.
pub const FLOOD_LIMIT: u32 = 1_000;

const MANY_UIDS: Load = Load::uniform(100_000, 256);
const ONE_UID: Load = Load::uniform(1, 256);
const ZIPF: Load = Load {
    distribution: Distribution::Zipf,
    ..MANY_UIDS
};

pub const DIRECT: [Contender; 2] = both_algorithms(Interface::Direct);
const THREE_RULES: [Contender; 2] = both_algorithms(Interface::ThreeRules);
pub const AXUM: [Contender; 2] = both_algorithms(Interface::Axum);
pub const ACTIX: [Contender; 2] = both_algorithms(Interface::Actix);
pub const LOG: Contender = ours(Interface::Direct, SlidingLog);
pub const PEERS: [Contender; 6] = [
    Baseline,
    Extensible,
    Limitation,
    TrypemaRedis,
    TrypemaHybrid,
    Governor,
];

const fn both_algorithms(interface: Interface) -> [Contender; 2] {
    [ours(interface, FixedWindow), ours(interface, TokenBucket)]
}

#[derive(Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    pub topology: Topology,
    pub load: Load,
    /// Whether the uid is over its limit. Otherwise every check must be allowed.
    pub flood: bool,
    /// Each of this project's contenders runs as each of these. The goals are for the first.
    pub variants: &'static [Variant],
    listed: Vec<Contender>,
    pub goals: &'static [Goal],
}

impl Scenario {
    pub fn contenders(&self) -> impl Iterator<Item = Contender> {
        self.listed
            .iter()
            .flat_map(|contender| contender.in_variants(self.variants))
    }

    /// The count of the quota.
    pub fn count(&self, options: &Options) -> u32 {
        if self.flood {
            FLOOD_LIMIT
        } else if self.load.uids == 1 {
            UNREACHABLE
        } else {
            // Enough for 50 million decisions a second, and no more: a bucket that refilled
            // between two visits would lose its key, and Redis would hold fewer uids than stated.
            // The rare uids of a Zipf distribution lose theirs all the same.
            let seconds = options.round.as_secs_f64() * options.rounds.get() as f64;
            ((50e6 * seconds * self.load.busiest_share()) as u32).clamp(FLOOD_LIMIT, UNREACHABLE)
        }
    }

    fn on(self, topology: Topology) -> Self {
        Self { topology, ..self }
    }

    fn flooded(self) -> Self {
        Self {
            flood: true,
            ..self
        }
    }

    fn with_variants(self, variants: &'static [Variant]) -> Self {
        Self { variants, ..self }
    }
}

pub fn all() -> Vec<Scenario> {
    let new = |name, title, load, contenders: &[&[Contender]], goals| Scenario {
        name,
        title,
        topology: Topology::Standalone,
        load,
        flood: false,
        variants: &[Variant::Exact],
        listed: contenders.concat(),
        goals,
    };
    let every_library: &[&[_]] = &[&DIRECT, &[LOG], &PEERS];
    let leaders: &[&[_]] = &[&DIRECT, &[Baseline, Extensible]];
    let in_process: &[&[_]] = &[&DIRECT, &[Governor]];
    let (bare_axum, bare_actix) = ([Axum(AxumLayer::Bare)], [Actix(ActixLayer::Bare)]);
    let beside_bare: &[&[_]] = &[&bare_axum, &AXUM, &bare_actix, &ACTIX];
    vec![
        new(
            "many-uids",
            "100,000 uids",
            MANY_UIDS,
            every_library,
            &[TimesExactPeer(2.0), TimesBaseline(2.0)],
        ),
        new(
            "hot-uid",
            "One hot uid",
            ONE_UID,
            every_library,
            &[TimesExactPeer(7.0), TimesBaseline(8.0), LogTimesBucket(0.5)],
        ),
        new(
            "zipf",
            "100,000 Zipf-distributed uids",
            ZIPF,
            in_process,
            &[TimesGovernor(0.3), WritesPerDecision(0.1)],
        )
        .with_variants(Variant::TOLERANT_AND_EXACT),
        new(
            "flood",
            "Flood over the limit",
            ONE_UID,
            every_library,
            &[TimesGovernor(0.7), CallsPerThousandRefusals(1.0)],
        )
        .flooded(),
        new(
            "idle",
            "One task, idle",
            Load::uniform(1, 1),
            leaders,
            &[LatencyTimesBaseline(1.15)],
        ),
        new(
            "memory",
            "Memory backend, 100,000 uids",
            MANY_UIDS,
            in_process,
            &[],
        )
        .on(Topology::Memory),
        new(
            "memory-hot",
            "Memory backend, one hot uid",
            ONE_UID,
            in_process,
            &[],
        )
        .on(Topology::Memory),
        new(
            "http",
            "HTTP, 100,000 uids",
            MANY_UIDS,
            &[
                &bare_axum,
                &AXUM,
                &[Axum(AxumLayer::Governor)],
                &bare_actix,
                &ACTIX,
                &[Actix(ActixLayer::Extensible)],
            ],
            &[],
        ),
        new(
            "http-zipf",
            "HTTP, 100,000 Zipf-distributed uids",
            ZIPF,
            beside_bare,
            &[TimesBareServer(0.85)],
        )
        .with_variants(Variant::TOLERANT_AND_EXACT),
        new(
            "http-round-trip",
            "HTTP, 1 ms round trip, 16 connections, 1,000 uids",
            Load::uniform(1_000, 16),
            beside_bare,
            &[TimesBareServer(0.8), P99UnderRoundTrip],
        )
        .with_variants(Variant::TOLERANT_AND_EXACT)
        .on(Topology::Distant),
        new(
            "http-memory",
            "HTTP, memory backend, 100,000 uids",
            MANY_UIDS,
            beside_bare,
            &[TimesBareServer(0.9)],
        )
        .on(Topology::Memory),
        new(
            "http-top",
            "HTTP, 100,000 uids, with and without the sync and `top`",
            MANY_UIDS,
            &[&AXUM, &ACTIX],
            &[TimesNoSync(0.95)],
        )
        .with_variants(&[Variant::Exact, Variant::NoSync]),
        new(
            "http-flood",
            "HTTP, flood over the limit",
            ONE_UID,
            &[&AXUM, &[Axum(AxumLayer::Governor)], &ACTIX],
            &[TimesGovernor(1.0)],
        )
        .flooded(),
        new(
            "three-rules",
            "Three rules on each of 100,000 uids",
            MANY_UIDS,
            &[&DIRECT, &THREE_RULES],
            &[],
        ),
        new(
            "three-rules-hot",
            "Three rules on one hot uid",
            ONE_UID,
            &[&DIRECT, &THREE_RULES],
            &[TimesOneRule(0.4)],
        ),
        new(
            "cluster",
            "Three-node Cluster, 100,000 uids",
            MANY_UIDS,
            &[&DIRECT, &[Baseline]],
            &[TimesBaseline(1.0)],
        )
        .on(Topology::Cluster),
        new(
            "round-trip",
            "1 ms round trip, 100,000 uids",
            MANY_UIDS,
            leaders,
            &[],
        )
        .on(Topology::Distant),
        new(
            "million-uids",
            "1,000,000 uids",
            Load::uniform(1_000_000, 256),
            &[&DIRECT, &[Extensible]],
            &[],
        ),
    ]
}
