//! Quotas as people write them, and what they are told when one cannot work.

use std::time::Duration;

use fastrand::Rng;
use ratelimit_core::{Algorithm, CalendarUnit, ConfigError, Quota};

#[test]
fn ordinary_spellings_give_the_same_quota() {
    let rows: [(&[&str], Quota); 6] = [
        (
            &[
                "100/minute",
                "100/min",
                "100/m",
                "100 per minute",
                "100 Requests Per Minute",
                " 100 / 60s ",
                "100 req/1 min",
                "100\u{a0}per\u{a0}minute",
                "100 a minute",
                "100/MIN",
            ],
            Quota::per_minute(100),
        ),
        (
            &[
                "1_000 / Hour",
                "1k/h",
                "1 000 per hour",
                "1000/hr",
                "1000 every 60 minutes",
            ],
            Quota::per_hour(1_000),
        ),
        (
            &[
                "10r/s",
                "10/sec",
                "10 per second",
                "10/1000ms",
                "10/1000 milliseconds",
            ],
            Quota::per_second(10),
        ),
        (
            &["2M/day", "2M tokens per day", "2000000/24h"],
            Quota::per_day(2_000_000),
        ),
        (
            &["5/90m", "5/1h 30m", "5/1.5h"],
            Quota::token_bucket(5, Duration::from_secs(5_400)),
        ),
        (&["0/s"], Quota::per_second(0)),
    ];
    for (spellings, quota) in rows {
        for spelling in spellings {
            assert_eq!(spelling.parse().as_ref(), Ok(&quota), "{spelling:?}");
        }
    }
    assert_eq!(
        Quota::parse(Algorithm::Calendar, "5/Month"),
        Ok(Quota::calendar(5, CalendarUnit::Month))
    );
    assert_eq!(
        Quota::parse(Algorithm::Calendar, "5/24h"),
        Ok(Quota::calendar(5, CalendarUnit::Day))
    );
    assert_eq!(
        Quota::parse(Algorithm::Stock, "1_000"),
        Ok(Quota::stock(1_000))
    );
}

#[test]
fn an_error_names_the_value_and_the_remedy() {
    let window = || Quota::fixed_window(5, Duration::from_secs(1));
    let day = || Quota::calendar(5, CalendarUnit::Day);
    let rows: [(Result<Quota, ConfigError>, &str, &str); 21] = [
        ("1,000/h".parse(), "\"1,000\" is ambiguous", "1_000"),
        ("1.5/s".parse(), "\"1.5\" is ambiguous", "3/2s"),
        ("100/M".parse(), "minutes or months", "write \"min\""),
        ("100/month".parse(), "\"month\" is ambiguous", "calendar"),
        ("100".parse(), "\"100\" has no period", "100/minute"),
        ("100/60".parse(), "\"60\" is not a duration", "30s"),
        (
            "100/fortnight".parse(),
            "\"fortnight\" is not a duration",
            "7d",
        ),
        ("-1/s".parse(), "\"-1\"", "whole number"),
        ("1 0/s".parse(), "\"1 0\"", "whole number"),
        ("1000000000001/s".parse(), "1000000000001", "at most 10^12"),
        ("1/401d".parse(), "401d", "1 ms to 400 days"),
        ("1/999us".parse(), "999us", "1 ms to 400 days"),
        (
            Quota::parse(Algorithm::Stock, "5/s"),
            "stock has no period",
            "bare number",
        ),
        (
            Quota::parse(Algorithm::Calendar, "5/2h"),
            "2h",
            "one minute, hour",
        ),
        (
            window().try_burst(2),
            "fixed-window quota 5/1s has no `burst`",
            "token-bucket",
        ),
        (
            window().try_lease(Duration::from_secs(1)),
            "`lease`",
            "concurrency",
        ),
        (
            Quota::per_day(1).try_burst(401),
            "burst of 401",
            "from 1 to 400",
        ),
        (Quota::per_day(1).try_burst(0), "burst of 0", "at least 1"),
        (Quota::per_second(5).try_floor(6), "floor of 6", "at most 5"),
        (day().try_time_zone("Berlin"), "\"Berlin\"", "Europe/Berlin"),
        (
            day().try_month_starts(2),
            "`month_starts`",
            "calendar month",
        ),
    ];
    for (result, value, remedy) in rows {
        let message = result.unwrap_err().to_string();
        assert!(
            message.contains(value) && message.contains(remedy),
            "{message}"
        );
    }
}

#[test]
fn several_quotas_and_variables_are_named_as_the_cause() {
    let rows = [
        ("20/5m;100/h", "write two rules"),
        ("20/5m, 100/h", "write two rules"),
        ("20/5m 1k/h", "write two rules"),
        ("20 per minute and 100 requests per hour", "write two rules"),
        ("20 per minute | 100/h", "write two rules"),
        ("${API_QUOTA}", "variables are not expanded"),
        ("$COUNT/minute", "variables are not expanded"),
        ("%API_QUOTA%", "variables are not expanded"),
        ("{{ .Values.quota }}", "variables are not expanded"),
        ("5/15m/user", "is not a duration"),
    ];
    for (text, cause) in rows {
        let message = text.parse::<Quota>().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

/// From 1 to `most`, with every order of magnitude as likely as any other.
fn up_to(rng: &mut Rng, most: u64) -> u64 {
    let bits = rng.u32(1..=most.ilog2() + 1);
    rng.u64(1..1 << bits).min(most)
}

fn span(rng: &mut Rng) -> Duration {
    let (unit, most) = [(1, 1 << 44), (1_000, 1 << 34), (60_000_000, 400 * 1_440)][rng.usize(..3)];
    Duration::from_micros((unit * up_to(rng, most)).max(1_000))
}

/// Any algorithm, with options in any order. One that the quota does not allow is left out.
fn any_quota(rng: &mut Rng, zones: &[String]) -> Quota {
    use CalendarUnit::*;

    let count = up_to(rng, 1_000_000_000_001) - 1;
    let mut quota = match rng.u8(..7) {
        0 => Quota::token_bucket(count, span(rng)),
        1 => Quota::fixed_window(count, span(rng)),
        2 => Quota::sliding_log(count, span(rng)),
        3 => Quota::sliding_counter(count, span(rng)),
        4 => Quota::calendar(
            count,
            [Minute, Hour, Day, Week, Month, Quarter, Year][rng.usize(..7)],
        ),
        5 => Quota::concurrency(count),
        _ => Quota::stock(count),
    };
    for _ in 0..rng.u8(..12) {
        let (before, amount) = (quota.clone(), up_to(rng, 2 * count + 1) - 1);
        let after = match rng.u8(..7) {
            0 => before.try_burst(amount),
            1 => before.try_floor(amount),
            2 => before.try_lease(span(rng)),
            3 => before.try_time_zone(rng.choice(zones).unwrap()),
            4 => before.try_day_starts(&format!("{}:{:02}", rng.u8(..24), rng.u8(..60))),
            5 => before.try_week_starts(["Sunday", "monday", "SATURDAY"][rng.usize(..3)]),
            _ => before.try_month_starts(rng.u8(1..=31)),
        };
        quota = after.unwrap_or(quota);
    }
    quota
}

#[test]
fn every_quota_parses_back_from_its_display() {
    let zones = jiff::tz::db().available().map(|name| name.to_string());
    let zones: Vec<_> = zones.collect();
    let mut all = String::new();
    for seed in 0..10_000 {
        let quota = any_quota(&mut Rng::with_seed(seed), &zones);
        let text = quota.to_string();
        assert_eq!(text.parse().as_ref(), Ok(&quota), "seed {seed}: {text}");
        assert_eq!(Quota::parse(quota.algorithm(), &text), Ok(quota), "{text}");
        all += &text;
    }
    for option in [
        "burst", "floor", "lease", "Europe/", "from day", "from s", "from 0", "quarter", "year",
    ] {
        assert!(all.matches(option).count() > 20, "{option}");
    }
}

#[test]
fn options_are_read_in_any_order_and_case() {
    let minute = Duration::from_secs(60);
    let month = Quota::calendar(1_000, CalendarUnit::Month);
    let rows = [
        (
            "10 per minute, Lease 1 min, floor 15,burst 20",
            Quota::per_minute(10).burst(20).floor(15).lease(minute),
        ),
        ("5/minute, sliding log", Quota::sliding_log(5, minute)),
        ("8, concurrency", Quota::concurrency(8)),
        ("1k/month, calendar", month.clone()),
        (
            "1k/month, from day 15, Europe/Berlin",
            month.time_zone("Europe/Berlin").month_starts(15),
        ),
    ];
    for (text, quota) in rows {
        assert_eq!(text.parse(), Ok(quota), "{text}");
    }
}

#[test]
fn a_wrong_option_is_named_with_the_remedy() {
    let rows = [
        (
            "5/s, brust 2".parse(),
            "\"brust 2\" is not an option",
            "burst 20",
        ),
        ("5/s, burst 2,".parse(), "\"\" is not an option", "burst 20"),
        ("5/s, burst 2, burst 3".parse(), "\"burst 3\"", "keep one"),
        (
            "5/s, fixed-window, burst 2".parse(),
            "no `burst`",
            "token-bucket",
        ),
        ("5/day, UTC, from 24:00".parse(), "24:00", "23:59"),
        ("5/day, UTC, from 4pm".parse(), "4pm", "23:59"),
        (
            "5/hour, UTC, from 04:00".parse(),
            "`day_starts`",
            "day or longer",
        ),
        ("5/week, UTC, from sun".parse(), "sun", "sunday"),
        (
            "5/day, UTC, from sunday".parse(),
            "`week_starts`",
            "calendar week",
        ),
        ("5/quarter".parse(), "quarter", "calendar"),
        ("5/month, UTC, from day 300".parse(), "300", "1 to 31"),
        (
            Quota::parse(Algorithm::TokenBucket, "5/s, sliding-log"),
            "a token-bucket quota is needed",
            "remove \"sliding-log\"",
        ),
        (
            Quota::parse(Algorithm::FixedWindow, "5/day, UTC"),
            "no `time_zone`",
            "calendar",
        ),
    ];
    for (result, value, remedy) in rows {
        let message = result.unwrap_err().to_string();
        assert!(
            message.contains(value) && message.contains(remedy),
            "{message}"
        );
    }
}

#[cfg(feature = "serde")]
#[test]
fn serde_keeps_a_quota_as_its_text() {
    let quota = Quota::sliding_log(5, Duration::from_secs(900));
    let json = serde_json::to_string(&quota).unwrap();
    assert_eq!(json, r#""5/15m, sliding-log""#);
    assert_eq!(serde_json::from_str::<Quota>(&json).unwrap(), quota);

    let error = serde_json::from_str::<Quota>(r#""1,000/h""#).unwrap_err();
    assert!(error.to_string().contains("1_000"), "{error}");
}

#[test]
#[should_panic(expected = "a period of 0s is out of range")]
fn a_bad_literal_panics_where_it_is_written() {
    let _ = Quota::fixed_window(1, Duration::ZERO);
}

#[test]
fn a_replacement_keeps_the_times_but_not_the_amounts() {
    let monthly = "9/month, Europe/Berlin, from day 15";
    for (old, text, new) in [
        (monthly, "50/month", "50/month, Europe/Berlin, from day 15"),
        (monthly, "50/day", "50/day, Europe/Berlin"),
        (
            monthly,
            "50/month, UTC, from day 2",
            "50/month, UTC, from day 2",
        ),
        (monthly, "50/year", "50/year, Europe/Berlin, from day 15"),
        (
            "9/week, UTC, from sunday, from 04:00",
            "5/day",
            "5/day, UTC, from 04:00",
        ),
        (
            "9/week, UTC, from sunday, from 04:00",
            "5/hour",
            "5/hour, UTC",
        ),
        (
            "9/week, UTC, from sunday, from 04:00",
            "5/week, from 00:00",
            "5/week, UTC, from sunday",
        ),
        (monthly, "0", "0/month, Europe/Berlin, from day 15"),
        ("9/1m, burst 20, floor 2, lease 5s", "50/1h", "50/1h"),
        ("9/1m, burst 20, floor 2, lease 5s", "0", "0/1m"),
        (
            "9, concurrency, lease 5s",
            "50",
            "50, concurrency, lease 5s",
        ),
    ] {
        let old: Quota = old.parse().unwrap();
        assert_eq!(old.parse_replacement(text), new.parse(), "{old} to {text}");
    }
}
