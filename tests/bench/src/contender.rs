//! Who is measured.

use std::fmt;

use anyhow::Result;

use crate::{
    direct, http,
    ours::{Algorithm, Interface, Ours, Variant},
    store::Endpoint,
    subject::{Setup, Subject},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Ours(Ours),
    /// A token bucket in Lua, one script call per check.
    Baseline,
    Extensible,
    Limitation,
    TrypemaRedis,
    TrypemaHybrid,
    Governor,
    Axum(AxumLayer),
    Actix(ActixLayer),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AxumLayer {
    Bare,
    Governor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ActixLayer {
    Bare,
    Extensible,
}

/// What a contender promises. The `admitted` scenario shows whether it keeps that promise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Ours,
    Baseline,
    ExactPeer,
    /// Counts in each process, so a fleet admits more than the limit.
    LocalPeer,
    NoLimiter,
}

/// One of this project's exact contenders.
pub const fn ours(interface: Interface, algorithm: Algorithm) -> Contender {
    Contender::Ours(Ours {
        interface,
        algorithm,
        variant: Variant::Exact,
    })
}

impl Contender {
    pub fn start(self, setup: &Setup) -> Result<Box<dyn Subject>> {
        match self {
            Self::Ours(ours) => ours.start(setup),
            Self::Baseline if matches!(setup.endpoint, Endpoint::Cluster(_)) => {
                direct::start(direct::Baseline::cluster(setup))
            }
            Self::Baseline => direct::start(direct::Baseline::standalone(setup)),
            Self::Extensible => direct::start(direct::Extensible::new(setup)),
            Self::Limitation => direct::start(direct::Limitation::new(setup)),
            Self::TrypemaRedis => direct::start(direct::TrypemaRedis::new(setup)),
            Self::TrypemaHybrid => direct::start(direct::TrypemaHybrid::new(setup)),
            Self::Governor => direct::start(direct::Governor::new(setup)),
            Self::Axum(layer) => http::axum_server::start(layer, setup),
            Self::Actix(layer) => http::actix_server::start(layer, setup),
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Ours(_) => Kind::Ours,
            Self::Baseline => Kind::Baseline,
            Self::Extensible
            | Self::Limitation
            | Self::TrypemaRedis
            | Self::Actix(ActixLayer::Extensible) => Kind::ExactPeer,
            Self::TrypemaHybrid | Self::Governor | Self::Axum(AxumLayer::Governor) => {
                Kind::LocalPeer
            }
            Self::Axum(AxumLayer::Bare) | Self::Actix(ActixLayer::Bare) => Kind::NoLimiter,
        }
    }

    pub fn variant(self) -> Option<Variant> {
        match self {
            Self::Ours(ours) => Some(ours.variant),
            _ => None,
        }
    }

    /// One of this project's contenders as each of `variants`, or any other as it is.
    pub fn in_variants(self, variants: &[Variant]) -> Vec<Self> {
        match self {
            Self::Ours(ours) => variants
                .iter()
                .map(|&variant| Self::Ours(Ours { variant, ..ours }))
                .collect(),
            _ => vec![self],
        }
    }

    pub fn uses_redis(self) -> bool {
        self.kind() != Kind::NoLimiter
            && !matches!(self, Self::Governor | Self::Axum(AxumLayer::Governor))
    }

    pub fn answers_to(self, name: &str) -> bool {
        let own = self.to_string();
        own == name || own.split('/').any(|part| part == name)
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ours(ours) => ours.fmt(f),
            Self::Baseline => f.write_str("baseline"),
            Self::Extensible => f.write_str("actix-extensible-rate-limit"),
            Self::Limitation => f.write_str("actix-limitation"),
            Self::TrypemaRedis => f.write_str("trypema/redis"),
            Self::TrypemaHybrid => f.write_str("trypema/hybrid"),
            Self::Governor => f.write_str("governor"),
            Self::Axum(AxumLayer::Bare) => f.write_str("axum/bare"),
            Self::Axum(AxumLayer::Governor) => f.write_str("axum/tower_governor"),
            Self::Actix(ActixLayer::Bare) => f.write_str("actix-web/bare"),
            Self::Actix(ActixLayer::Extensible) => write!(f, "actix-web/{}", Self::Extensible),
        }
    }
}
