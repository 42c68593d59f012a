use std::{fmt, str::FromStr};

const PARTS_PER_PERCENT: f64 = 10_000.0;

/// A share of the clients, in parts per million.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share(u32);

impl Share {
    pub(super) const ALL: Self = Self(1_000_000);

    /// `chosen`, and then the usual shares.
    pub(super) fn rows(chosen: Self) -> impl Iterator<Item = Self> {
        let usual = [Self(900_000), Self(990_000), Self(999_000), Self::ALL];
        let others = usual.into_iter().filter(move |share| *share != chosen);
        [chosen].into_iter().chain(others)
    }

    /// The fewest of `clients` that make up this share.
    pub(super) fn of(self, clients: u64) -> u64 {
        (clients * u64::from(self.0)).div_ceil(Self::ALL.0.into())
    }

    pub(super) fn percent(self) -> f64 {
        f64::from(self.0) / PARTS_PER_PERCENT
    }
}

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim().strip_suffix('%');
        match number.unwrap_or(text).trim().parse::<f64>() {
            Ok(..=1.0) if number.is_none() => {
                Err("it could be a fraction or a percentage; write it with its sign, as 99%")
            }
            Ok(percent @ 0.0001..=100.0) => Ok(Self((percent * PARTS_PER_PERCENT).round() as u32)),
            _ => Err("it is not a percentage above 0 and up to 100; write it as 99% or 99.9%"),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.percent())
    }
}
