//! Requests and refusals over time, in a bounded number of bins.

use std::time::Duration;

use ratelimit_http::internal::describe_span;

use super::entry::{LogTime, SECOND};
use crate::report::Row;

const MAX_BINS: usize = 30;
const MAX_BAR_WIDTH: u64 = 40;
/// In seconds. After a day they double.
const WIDTHS: [i64; 13] = [
    1, 5, 10, 30, 60, 300, 600, 1_800, 3_600, 10_800, 21_600, 43_200, 86_400,
];

#[derive(Clone, Copy, Default)]
pub(super) struct Bin {
    pub(super) requests: u64,
    pub(super) refused: u64,
    /// Let through, though a shadow rule would have refused them.
    pub(super) shadow_refused: u64,
}

/// Bins start on round times in the zone of the first request.
#[derive(Default)]
pub(super) struct Timeline {
    first: LogTime,
    width: i64,
    pub(super) bins: Vec<Bin>,
}

impl Timeline {
    pub(super) fn new((first, last): (LogTime, LogTime)) -> Self {
        let (width, bins) = (WIDTHS[0], Vec::new());
        let mut timeline = Self { first, width, bins };
        while timeline.index(last) >= MAX_BINS {
            let wider = WIDTHS.into_iter().find(|width| *width > timeline.width);
            timeline.width = wider.unwrap_or(2 * timeline.width);
        }
        timeline.bins = vec![Bin::default(); timeline.index(last) + 1];
        timeline
    }

    pub(super) fn bin(&mut self, time: LogTime) -> &mut Bin {
        let index = self.index(time);
        &mut self.bins[index]
    }

    /// The first bin's, in seconds since 1970.
    fn start(&self) -> i64 {
        let second = self.first.micros / SECOND;
        second - (second + i64::from(self.first.offset.unwrap_or(0))).rem_euclid(self.width)
    }

    fn index(&self, time: LogTime) -> usize {
        ((time.micros / SECOND - self.start()) / self.width) as usize
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = Row> {
        let width = describe_span(Duration::from_secs(self.width.unsigned_abs()));
        let heading = format!("EACH {width} ({})", self.first.strftime("%:z"));
        let format = match self.width {
            ..60 => "%F %T",
            60..86_400 => "%F %R",
            _ => "%F",
        };
        let legend = match self.bins.iter().any(|bin| bin.shadow_refused > 0) {
            true => "# refused, + refused only in shadow",
            false => "",
        };
        let heights = self.bins.iter().map(|bin| bin.refused + bin.shadow_refused);
        let highest = heights.max().unwrap_or(0).max(1);
        let bar = move |mark: &str, count: u64| {
            mark.repeat((count * MAX_BAR_WIDTH).div_ceil(highest) as usize)
        };
        self.bins.iter().zip(0..).map(move |(bin, index)| {
            let mut start = self.first;
            start.micros = (self.start() + index * self.width) * SECOND;
            let bars = bar("#", bin.refused) + &bar("+", bin.shadow_refused);
            Row::default()
                .text(&heading, start.strftime(format))
                .json("start", start.strftime(LogTime::ISO_8601))
                .json("seconds", self.width)
                .field("REQUESTS", "requests", bin.requests)
                .field("REFUSED", "refused", bin.refused)
                .json("shadow_refused", bin.shadow_refused)
                .text(legend, bars)
        })
    }
}
