//! The quota of a rule, and those of its tiers.

use std::time::Duration;

use ratelimit_redis::{Algorithm, Quota};

use super::{error::FileError, schema::QuotaTable};

const DAY: Duration = Duration::from_secs(86_400);

impl QuotaTable {
    /// `at` is where the table starts.
    pub(super) fn read(&self, algorithm: Algorithm, at: usize) -> Result<Quota, FileError> {
        let Some(text) = &self.quota else {
            let example = if algorithm.refills() {
                "\"100/minute\""
            } else {
                "10"
            };
            let message = format!("there is no `quota`; add one, such as quota = {example}");
            return Err(FileError::new(at, message));
        };
        let mut quota = text.read(|text| Quota::parse(algorithm, text))?;
        if let Some(value) = &self.burst {
            let burst = value.amount()?;
            quota = value.read(|_| quota.try_burst(burst))?;
        }
        if let Some(value) = &self.floor {
            let floor = value.amount()?;
            quota = value.read(|_| quota.try_floor(floor))?;
        }
        if let Some(value) = &self.lease {
            let lease = value.duration()?;
            quota = value.read(|_| quota.try_lease(lease))?;
        }
        if let Some(value) = &self.time_zone {
            quota = value.read(|zone| quota.try_time_zone(zone))?;
        }
        if let Some(value) = &self.day_starts {
            quota = value.read(|time| quota.try_day_starts(time))?;
        }
        if let Some(value) = &self.week_starts {
            quota = value.read(|day| quota.try_week_starts(day))?;
        }
        if let Some(value) = &self.month_starts {
            let day = value.number("from 1 to 31")?;
            quota = value.read(|_| quota.try_month_starts(day))?;
        }
        Ok(quota)
    }

    /// A tier keeps its rule's times, where its own quota has such an option, but not its amounts.
    pub(super) fn read_tier(
        mut self,
        rule: &Self,
        algorithm: Algorithm,
        at: usize,
    ) -> Result<Quota, FileError> {
        let own = self.read(algorithm, at)?;
        self.time_zone = self.time_zone.or_else(|| rule.time_zone.clone());
        if own.lent() > 0 {
            self.lease = self.lease.or_else(|| rule.lease.clone());
        }
        if own.period().is_none_or(|period| period >= DAY) {
            self.day_starts = self.day_starts.or_else(|| rule.day_starts.clone());
        }
        if own.period() == Some(7 * DAY) {
            self.week_starts = self.week_starts.or_else(|| rule.week_starts.clone());
        }
        if own.period().is_none() {
            self.month_starts = self.month_starts.or_else(|| rule.month_starts.clone());
        }
        self.read(algorithm, at)
    }

    pub(super) fn is_unlimited(&self) -> bool {
        let Self {
            quota: Some(quota),
            burst: None,
            floor: None,
            lease: None,
            time_zone: None,
            day_starts: None,
            week_starts: None,
            month_starts: None,
        } = self
        else {
            return false;
        };
        quota.text.trim().eq_ignore_ascii_case("unlimited")
    }
}
