//! Where clock minutes, hours, days, weeks, months, quarters and years begin in a time zone.

use std::{fmt, ops::Range, time::Duration};

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, Time, Weekday},
    tz::TimeZone,
};

use crate::time::{FOREVER, Micros};

/// The period of a [calendar quota](crate::Quota::calendar).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CalendarUnit {
    /// From second 0.
    Minute,
    /// From minute 0.
    Hour,
    /// From midnight, or from [`Quota::day_starts`](crate::Quota::day_starts).
    Day,
    /// From Monday, or from [`Quota::week_starts`](crate::Quota::week_starts).
    Week,
    /// From the 1st, or from [`Quota::month_starts`](crate::Quota::month_starts).
    Month,
    /// Three months, from January, April, July and October.
    Quarter,
    /// Twelve months, from January.
    Year,
}

impl CalendarUnit {
    /// The usual length. Those made of months have none.
    pub(super) fn length(self) -> Option<Duration> {
        let seconds = match self {
            Self::Minute => 60,
            Self::Hour => 3_600,
            Self::Day => 86_400,
            Self::Week => 7 * 86_400,
            Self::Month | Self::Quarter | Self::Year => return None,
        };
        Some(Duration::from_secs(seconds))
    }

    /// How many months it has, if it is made of them.
    pub(super) fn months(self) -> Option<i8> {
        match self {
            Self::Month => Some(1),
            Self::Quarter => Some(3),
            Self::Year => Some(12),
            _ => None,
        }
    }

    pub(super) fn has_days(self) -> bool {
        !matches!(self, Self::Minute | Self::Hour)
    }

    pub(super) fn of_length(length: Duration) -> Option<Self> {
        [Self::Minute, Self::Hour, Self::Day, Self::Week]
            .into_iter()
            .find(|unit| unit.length() == Some(length))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Calendar {
    pub(super) unit: CalendarUnit,
    pub(super) zone: TimeZone,
    pub(super) day_starts: Time,
    pub(super) week_starts: Weekday,
    pub(super) month_starts: i8,
}

impl Calendar {
    pub(super) fn new(unit: CalendarUnit) -> Self {
        Self {
            unit,
            zone: TimeZone::UTC,
            day_starts: Time::midnight(),
            week_starts: Weekday::Monday,
            month_starts: 1,
        }
    }

    /// Takes `other`'s zone, and those of its starts that this unit has.
    pub(super) fn take_times_of(&mut self, other: &Self) {
        self.zone = other.zone.clone();
        if self.unit.has_days() {
            self.day_starts = other.day_starts;
        }
        if self.unit == CalendarUnit::Week {
            self.week_starts = other.week_starts;
        }
        if self.unit.months().is_some() {
            self.month_starts = other.month_starts;
        }
    }

    /// The period that holds `now`. Past the year 9999 there is just one.
    pub(crate) fn period_at(&self, now: Micros) -> Range<Micros> {
        let micros = |time: Timestamp| Micros::try_from(time.as_microsecond()).unwrap_or(0);
        i64::try_from(now)
            .ok()
            .and_then(|now| Timestamp::from_microsecond(now).ok())
            .and_then(|now| self.bounds(now).ok())
            .map_or(0..now.saturating_add(FOREVER), |(start, end)| {
                micros(start)..micros(end)
            })
    }

    fn bounds(&self, now: Timestamp) -> Result<(Timestamp, Timestamp), jiff::Error> {
        match self.unit {
            CalendarUnit::Minute => return self.clock_bounds(now, 60),
            CalendarUnit::Hour => return self.clock_bounds(now, 3_600),
            _ => {}
        }
        let start_of = |date: Date| self.zone.to_timestamp(date.to_datetime(self.day_starts));
        let mut today = self.zone.to_datetime(now).date();
        while self.day_starts != Time::midnight() && now < start_of(today)? {
            today = today.yesterday()?;
        }
        let (first, next) = if let Some(months) = self.unit.months() {
            let back = (today.month() - 1) % months;
            let start = self.month_start(today, -back)?;
            if today < start {
                (self.month_start(today, -back - months)?, start)
            } else {
                (start, self.month_start(today, months - back)?)
            }
        } else if self.unit == CalendarUnit::Week {
            let first = today.checked_sub(today.weekday().since(self.week_starts).days())?;
            (first, first.checked_add(1.week())?)
        } else {
            (today, today.tomorrow()?)
        };
        Ok((start_of(first)?, start_of(next)?))
    }

    fn month_start(&self, today: Date, months_on: i8) -> Result<Date, jiff::Error> {
        let month = today.first_of_month().checked_add(months_on.months())?;
        month
            .with()
            .day(self.month_starts.min(month.days_in_month()))
            .build()
    }

    fn clock_bounds(
        &self,
        now: Timestamp,
        length: i64,
    ) -> Result<(Timestamp, Timestamp), jiff::Error> {
        let local = now.as_second() + i64::from(self.zone.to_offset(now).seconds());
        let start = now.as_second() - local.rem_euclid(length);
        let (mut start, mut end) = (
            Timestamp::from_second(start)?,
            Timestamp::from_second(start + length)?,
        );
        // A zone that shifts by half an hour cuts one hour short.
        match self.zone.following(start).next().map(|one| one.timestamp()) {
            Some(shift) if shift <= now => start = shift,
            Some(shift) => end = end.min(shift),
            None => {}
        }
        Ok((start, end))
    }
}

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = format!("{:?}", self.unit).to_lowercase();
        write!(f, "{unit}, {}", self.zone.iana_name().unwrap_or("UTC"))?;
        if self.month_starts != 1 {
            write!(f, ", from day {}", self.month_starts)?;
        }
        if self.week_starts != Weekday::Monday {
            let day = format!("{:?}", self.week_starts).to_lowercase();
            write!(f, ", from {day}")?;
        }
        if self.day_starts != Time::midnight() {
            write!(f, ", from {}", self.day_starts.strftime("%H:%M"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use CalendarUnit::*;

    #[test]
    fn periods_follow_the_wall_clock() {
        #[rustfmt::skip]
        let rows = [
            (Minute, "UTC", 1, "2027-01-01T10:15:59Z", "2027-01-01T10:15:00Z", "2027-01-01T10:16:00Z"),
            (Hour, "Asia/Kolkata", 1, "2027-01-01T10:15:00Z", "2027-01-01T09:30:00Z", "2027-01-01T10:30:00Z"),
            // The repeated hour of autumn is a period of its own.
            (Hour, "Europe/Berlin", 1, "2025-10-26T01:30:00Z", "2025-10-26T01:00:00Z", "2025-10-26T02:00:00Z"),
            (Hour, "Australia/Lord_Howe", 1, "2025-10-04T15:45:00Z", "2025-10-04T15:30:00Z", "2025-10-04T16:00:00Z"),
            (Day, "Europe/Berlin", 1, "2025-03-30T12:00:00Z", "2025-03-29T23:00:00Z", "2025-03-30T22:00:00Z"),
            // This day had no midnight.
            (Day, "America/Sao_Paulo", 1, "2018-11-04T12:00:00Z", "2018-11-04T03:00:00Z", "2018-11-05T02:00:00Z"),
            (Week, "UTC", 1, "2027-01-03T23:59:59Z", "2026-12-28T00:00:00Z", "2027-01-04T00:00:00Z"),
            (Month, "UTC", 15, "2027-01-14T00:00:00Z", "2026-12-15T00:00:00Z", "2027-01-15T00:00:00Z"),
            (Month, "UTC", 31, "2027-02-28T00:00:00Z", "2027-02-28T00:00:00Z", "2027-03-31T00:00:00Z"),
            (Month, "UTC", 31, "2028-02-28T00:00:00Z", "2028-01-31T00:00:00Z", "2028-02-29T00:00:00Z"),
            (Quarter, "UTC", 1, "2027-06-30T23:59:59Z", "2027-04-01T00:00:00Z", "2027-07-01T00:00:00Z"),
            (Quarter, "UTC", 31, "2027-04-29T00:00:00Z", "2027-01-31T00:00:00Z", "2027-04-30T00:00:00Z"),
            (Year, "Asia/Tokyo", 1, "2027-12-31T15:00:00Z", "2027-12-31T15:00:00Z", "2028-12-31T15:00:00Z"),
            (Year, "UTC", 15, "2027-01-14T00:00:00Z", "2026-01-15T00:00:00Z", "2027-01-15T00:00:00Z"),
        ];
        let micros = |text: &str| text.parse::<Timestamp>().unwrap().as_microsecond() as u64;
        for (unit, zone, month_starts, now, start, end) in rows {
            let calendar = Calendar {
                zone: TimeZone::get(zone).unwrap(),
                month_starts,
                ..Calendar::new(unit)
            };
            assert_eq!(
                calendar.period_at(micros(now)),
                micros(start)..micros(end),
                "{zone} {now}"
            );
        }
    }

    #[test]
    fn days_and_weeks_start_where_they_are_set_to() {
        #[rustfmt::skip]
        let rows = [
            ("1/day, UTC, from 04:00", "2027-01-02T03:59:59Z", "2027-01-01T04:00:00Z", "2027-01-02T04:00:00Z"),
            ("1/day, UTC, from 04:00", "2027-01-02T04:00:00Z", "2027-01-02T04:00:00Z", "2027-01-03T04:00:00Z"),
            // In spring there was no 02:30, and in autumn there were two.
            ("1/day, Europe/Berlin, from 02:30", "2025-03-30T01:15:00Z", "2025-03-29T01:30:00Z", "2025-03-30T01:30:00Z"),
            ("1/day, Europe/Berlin, from 02:30", "2025-10-26T01:15:00Z", "2025-10-26T00:30:00Z", "2025-10-27T01:30:00Z"),
            // This 23:30 was skipped, so its day started after midnight.
            ("1/day, America/Nuuk, from 23:30", "2025-03-30T01:15:00Z", "2025-03-29T01:30:00Z", "2025-03-30T01:30:00Z"),
            ("1/week, UTC, from sunday", "2027-01-03T00:00:00Z", "2027-01-03T00:00:00Z", "2027-01-10T00:00:00Z"),
            ("1/week, UTC, from sunday, from 04:00", "2027-01-03T03:00:00Z", "2026-12-27T04:00:00Z", "2027-01-03T04:00:00Z"),
            ("1/year, UTC, from 04:00", "2027-01-01T03:00:00Z", "2026-01-01T04:00:00Z", "2027-01-01T04:00:00Z"),
        ];
        let micros = |text: &str| text.parse::<Timestamp>().unwrap().as_microsecond() as u64;
        for (quota, now, start, end) in rows {
            let period = quota
                .parse::<crate::Quota>()
                .unwrap()
                .calendar_period(micros(now));
            assert_eq!(period, micros(start)..micros(end), "{quota} at {now}");
        }
    }
}
