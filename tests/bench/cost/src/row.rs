//! What is measured, and its targets.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub framework: Framework,
    pub work: Work,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Framework {
    Axum,
    Actix,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// No limiter. The other rows are reported less this one.
    Bare,
    /// tower_governor or actix-governor, with its headers on.
    Governor,
    Memory,
    Tolerance,
    /// In memory, with a caller that is made for each request.
    Caller,
    /// The same, and the caller has its own quota.
    OwnQuota,
    GovernorRefusal,
    /// A refusal by Redis that the process repeats.
    Refusal,
    /// One check at a time, each of which asks Redis.
    Exact,
}

/// The most instructions that a row may add.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    Times(f64, Work),
    Instructions(f64),
}

impl Row {
    pub fn all() -> impl Iterator<Item = Self> {
        [Framework::Axum, Framework::Actix]
            .into_iter()
            .flat_map(|framework| Work::ALL.map(|work| Self { framework, work }))
    }

    pub fn with(self, work: Work) -> Self {
        Self { work, ..self }
    }

    /// The row that its target is relative to.
    pub fn rival(self) -> Option<Self> {
        match self.work.target()? {
            Target::Times(_, work) => Some(self.with(work)),
            Target::Instructions(_) => None,
        }
    }

    pub fn answers_to(self, name: &str) -> bool {
        let own = self.to_string();
        own == name || own.split('/').any(|part| part == name)
    }
}

impl Work {
    const ALL: [Self; 9] = [
        Self::Bare,
        Self::Governor,
        Self::Memory,
        Self::Tolerance,
        Self::Caller,
        Self::OwnQuota,
        Self::GovernorRefusal,
        Self::Refusal,
        Self::Exact,
    ];

    pub fn target(self) -> Option<Target> {
        match self {
            Self::Memory | Self::Tolerance => Some(Target::Times(1.0, Self::Governor)),
            Self::OwnQuota => Some(Target::Times(1.2, Self::Caller)),
            Self::Refusal => Some(Target::Times(1.0, Self::GovernorRefusal)),
            Self::Exact => Some(Target::Instructions(22_000.0)),
            Self::Bare | Self::Governor | Self::Caller | Self::GovernorRefusal => None,
        }
    }

    pub fn uses_redis(self) -> bool {
        matches!(self, Self::Tolerance | Self::Refusal | Self::Exact)
    }

    pub fn is_refusal(self) -> bool {
        matches!(self, Self::GovernorRefusal | Self::Refusal)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let framework = match self.framework {
            Framework::Axum => "axum",
            Framework::Actix => "actix-web",
        };
        let work = match self.work {
            Work::Bare => "bare",
            Work::Governor => "governor",
            Work::Memory => "memory",
            Work::Tolerance => "tolerance",
            Work::Caller => "caller",
            Work::OwnQuota => "own-quota",
            Work::GovernorRefusal => "governor-refusal",
            Work::Refusal => "refusal",
            Work::Exact => "exact",
        };
        f.pad(&format!("{framework}/{work}"))
    }
}
