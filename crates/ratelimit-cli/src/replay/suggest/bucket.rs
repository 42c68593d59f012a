//! The least count with which a token bucket refuses none of a client's requests.
//!
//! A bucket admits them all if no span of time holds more than the burst and that span's refill. On
//! a graph of spending over time, the count is thus the steepest slope between two requests. The
//! earlier of the two lies on the graph's lower convex hull, so only that is kept.

use std::collections::VecDeque;

/// Microseconds, and the tokens spent before then.
#[derive(Clone, Copy)]
struct Point(i128, i128);

pub(super) struct BucketNeed {
    period: i128,
    /// There is none if the burst is the count.
    burst: Option<u64>,
    spent: i128,
    hull: VecDeque<Point>,
}

impl BucketNeed {
    pub(super) fn new(period_micros: u128, burst: Option<u64>) -> Self {
        Self {
            period: period_micros as i128,
            burst,
            spent: 0,
            hull: VecDeque::new(),
        }
    }

    /// Takes the next request. The greatest result so far is the count that is needed, and it is
    /// `u64::MAX` if the burst alone refuses a request.
    pub(super) fn add(&mut self, micros: i64, cost: u64, is_refunded: bool) -> u64 {
        let start = Point(micros.into(), self.spent);
        if self.hull.back().is_none_or(|last| last.0 < start.0) {
            while let Some(before) = self.hull.len().checked_sub(2)
                && !is_steeper(self.hull[before + 1], self.hull[before], start)
            {
                self.hull.pop_back();
            }
            self.hull.push_back(start);
        }

        let spent = self.spent + i128::from(cost);
        if !is_refunded {
            self.spent = spent;
        }
        // A burst of the count is worth one period of refill.
        let end = match self.burst {
            None => Point(start.0 + self.period, spent),
            Some(burst) => Point(start.0, spent - i128::from(burst)),
        };
        // A point that is passed over can never again give more than has been needed.
        while self.hull.len() > 1 && is_steeper(self.hull[1], self.hull[0], end) {
            self.hull.pop_front();
        }
        let (tokens, time) = (end.1 - self.hull[0].1, end.0 - self.hull[0].0);
        match (tokens, time) {
            (..=0, _) => 0,
            (_, 0) => u64::MAX,
            _ => u64::try_from((tokens * self.period + time - 1) / time).unwrap_or(u64::MAX),
        }
    }
}

/// Whether the line from `one` to `end` is steeper than that from `other`.
fn is_steeper(one: Point, other: Point, end: Point) -> bool {
    (end.1 - one.1) * (end.0 - other.0) > (end.1 - other.1) * (end.0 - one.0)
}
