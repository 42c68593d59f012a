//! The options of a quota, each with a twin that returns its error.

use std::time::Duration;

use jiff::{
    civil::{Time, Weekday},
    tz::TimeZone,
};

use super::{
    Algorithm, CalendarUnit, DEFAULT_LEASE, Quota,
    bounds::{MAX_SPAN, MIN_SPAN},
    calendar::Calendar,
    checked_amount, checked_span,
};
use crate::{
    ConfigError,
    error::{config_error, or_panic},
};

impl Quota {
    /// Sets how many tokens a token bucket holds. Refilling them all must take from 1 ms to 400 days.
    #[must_use]
    #[track_caller]
    pub fn burst(self, burst: u64) -> Self {
        or_panic(self.try_burst(burst))
    }

    /// Lends the last `floor` tokens of a token bucket or a stock instead of spending them.
    ///
    /// A request whose cost does not fit above the floor holds one of them until it ends, so a
    /// drained bucket still serves `floor` requests at a time. That makes it unfit for inventory.
    #[must_use]
    #[track_caller]
    pub fn floor(self, floor: u64) -> Self {
        or_panic(self.try_floor(floor))
    }

    /// Sets how long a slot or a lent token outlives a process that died. The default is 30 s.
    ///
    /// A running request renews its lease, so this is no limit on how long a request may take.
    #[must_use]
    #[track_caller]
    pub fn lease(self, lease: Duration) -> Self {
        or_panic(self.try_lease(lease))
    }

    /// Sets a calendar's IANA time zone, such as `Europe/Berlin`.
    #[must_use]
    #[track_caller]
    pub fn time_zone(self, name: &str) -> Self {
        or_panic(self.try_time_zone(name))
    }

    /// Sets the time on a 24-hour clock, such as `04:00`, at which a calendar's days start, and so
    /// its longer periods too.
    #[must_use]
    #[track_caller]
    pub fn day_starts(self, time: &str) -> Self {
        or_panic(self.try_day_starts(time))
    }

    /// Sets the day, such as `sunday`, on which a calendar week starts.
    #[must_use]
    #[track_caller]
    pub fn week_starts(self, day: &str) -> Self {
        or_panic(self.try_week_starts(day))
    }

    /// Sets the day on which a calendar month starts, or the first month of a quarter or a year. A
    /// shorter month starts on its last day.
    #[must_use]
    #[track_caller]
    pub fn month_starts(self, day: u8) -> Self {
        or_panic(self.try_month_starts(day))
    }

    /// [`burst`](Self::burst), with an error in place of the panic.
    pub fn try_burst(mut self, burst: u64) -> Result<Self, ConfigError> {
        if self.algorithm != Algorithm::TokenBucket {
            return Err(self.lacks("burst", "token-bucket"));
        }
        checked_amount("burst", burst)?;
        if self.count == 0 {
            return Ok(self);
        }
        if burst < self.floor.max(1) {
            let least = self.floor.max(1);
            return Err(config_error(format!(
                "a burst of {burst} is too small; use at least {least}"
            )));
        }
        let (count, period) = (u128::from(self.count), u128::from(self.period));
        let least = (u128::from(MIN_SPAN) * count).div_ceil(period);
        let most = u128::from(MAX_SPAN) * count / period;
        if !(least..=most).contains(&u128::from(burst)) {
            return Err(config_error(format!(
                "a burst of {burst} at {self} does not refill in 1 ms to 400 days; use from {least} to {most}"
            )));
        }
        self.capacity = burst;
        Ok(self)
    }

    /// [`floor`](Self::floor), with an error in place of the panic.
    pub fn try_floor(mut self, floor: u64) -> Result<Self, ConfigError> {
        if !self.algorithm.is_bucket() {
            return Err(self.lacks("floor", "token-bucket or stock"));
        }
        if self.count == 0 {
            return Ok(self);
        }
        if floor > self.capacity {
            return Err(config_error(format!(
                "a floor of {floor} is more than the bucket holds; use at most {}",
                self.capacity
            )));
        }
        self.floor = floor;
        if floor == 0 {
            self.lease = DEFAULT_LEASE;
        }
        Ok(self)
    }

    /// [`lease`](Self::lease), with an error in place of the panic.
    pub fn try_lease(mut self, lease: Duration) -> Result<Self, ConfigError> {
        let lends_nothing = self.floor == 0 && self.count > 0;
        if lends_nothing {
            return Err(self.lacks("lease", "concurrency, or a bucket with a floor"));
        }
        self.lease = checked_span("lease", lease)?;
        Ok(self)
    }

    /// [`time_zone`](Self::time_zone), with an error in place of the panic.
    pub fn try_time_zone(mut self, name: &str) -> Result<Self, ConfigError> {
        let Some(calendar) = &mut self.calendar else {
            return Err(self.lacks("time_zone", "calendar"));
        };
        calendar.zone = TimeZone::get(name.trim()).map_err(|_| {
            config_error(format!(
                "{name:?} is not a time zone; use an IANA name, such as \"Europe/Berlin\""
            ))
        })?;
        Ok(self)
    }

    /// [`day_starts`](Self::day_starts), with an error in place of the panic.
    pub fn try_day_starts(mut self, time: &str) -> Result<Self, ConfigError> {
        let Some(calendar) = self.calendar_if(CalendarUnit::has_days) else {
            return Err(self.lacks("day_starts", "a calendar day or longer"));
        };
        calendar.day_starts = Time::strptime("%H:%M", time.trim()).map_err(|_| {
            config_error(format!(
                "a day cannot start at {time:?}; write hours and minutes, from \"00:00\" to \"23:59\""
            ))
        })?;
        Ok(self)
    }

    /// [`week_starts`](Self::week_starts), with an error in place of the panic.
    pub fn try_week_starts(mut self, day: &str) -> Result<Self, ConfigError> {
        let Some(calendar) = self.calendar_if(|unit| unit == CalendarUnit::Week) else {
            return Err(self.lacks("week_starts", "a calendar week"));
        };
        let mut days = Weekday::Monday.cycle_forward().take(7);
        let named = days.find(|named| format!("{named:?}").eq_ignore_ascii_case(day.trim()));
        calendar.week_starts = named.ok_or_else(|| {
            config_error(format!(
                "a week cannot start on {day:?}; write a day's whole name, such as \"sunday\""
            ))
        })?;
        Ok(self)
    }

    /// [`month_starts`](Self::month_starts), with an error in place of the panic.
    pub fn try_month_starts(mut self, day: u8) -> Result<Self, ConfigError> {
        let Some(calendar) = self.calendar_if(|unit| unit.months().is_some()) else {
            return Err(self.lacks("month_starts", "a calendar month, quarter or year"));
        };
        if !(1..=31).contains(&day) {
            return Err(config_error(format!(
                "a month cannot start on day {day}; use 1 to 31"
            )));
        }
        calendar.month_starts = day.cast_signed();
        Ok(self)
    }

    fn calendar_if(&mut self, fits: fn(CalendarUnit) -> bool) -> Option<&mut Calendar> {
        self.calendar
            .as_mut()
            .filter(|calendar| fits(calendar.unit))
    }

    fn lacks(&self, option: &str, owner: &str) -> ConfigError {
        config_error(format!(
            "the {} quota {} has no `{option}`; remove it, or use {owner}",
            self.algorithm,
            self.without_algorithm()
        ))
    }
}
