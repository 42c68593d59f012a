//! Quantiles with confidence intervals that assume no distribution, and verdicts that rest on them.

/// The chance that the true value lies beyond one end of an interval, which is thus of 95%.
const TAIL: f64 = 0.025;

/// A figure, and the interval that holds its true value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Debug, Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Between(f64, f64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Met,
    Missed,
    Undecided,
}

impl Estimate {
    /// Something that was counted, and not timed.
    pub fn exact(value: f64) -> Self {
        Self {
            value,
            low: value,
            high: value,
        }
    }

    pub fn median(values: impl IntoIterator<Item = f64>) -> Self {
        Self::quantile(values, 0.5)
    }

    /// The value that `share` of the values do not exceed, by nearest rank.
    ///
    /// The number of values below the true quantile is binomial, which tells the ranks that enclose
    /// it. An end that there are too few values for is infinite.
    pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let count = values.len();
        let ranked = |rank: usize| values.get(rank.checked_sub(1)?).copied();
        Self {
            value: ranked((count as f64 * share).ceil() as usize).unwrap_or(f64::NAN),
            low: ranked(lower_rank(count, share)).unwrap_or(f64::NEG_INFINITY),
            high: ranked(count + 1 - lower_rank(count, 1.0 - share)).unwrap_or(f64::INFINITY),
        }
    }

    /// Whether both ends are within `share` of the value.
    pub fn is_within(self, share: f64) -> bool {
        self.low >= self.value * (1.0 - share) && self.high <= self.value * (1.0 + share)
    }

    pub fn against(self, bound: Bound) -> Verdict {
        let (least, most) = match bound {
            Bound::AtLeast(least) => (least, f64::INFINITY),
            Bound::AtMost(most) => (f64::NEG_INFINITY, most),
            Bound::Between(least, most) => (least, most),
        };
        if least <= self.low && self.high <= most {
            Verdict::Met
        } else if self.high < least || most < self.low {
            Verdict::Missed
        } else {
            Verdict::Undecided
        }
    }
}

/// The highest rank whose value exceeds the true quantile with a chance of at most [`TAIL`], or 0.
fn lower_rank(count: usize, share: f64) -> usize {
    // In logarithms, since the first terms underflow for thousands of values.
    let mut log_chance = count as f64 * (1.0 - share).ln();
    let mut tail = 0.0;
    for below in 0..count {
        tail += log_chance.exp();
        if tail > TAIL {
            return below;
        }
        log_chance += ((count - below) as f64 / (below + 1) as f64 * share / (1.0 - share)).ln();
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each value is its own rank.
    fn ranks(count: u32, share: f64) -> [f64; 3] {
        let estimate = Estimate::quantile((1..=count).rev().map(f64::from), share);
        [estimate.low, estimate.value, estimate.high]
    }

    #[test]
    fn a_median_lies_between_the_ranks_of_the_sign_test() {
        assert_eq!(ranks(6, 0.5), [1.0, 3.0, 6.0]);
        assert_eq!(ranks(9, 0.5), [2.0, 5.0, 8.0]);
        assert_eq!(ranks(45, 0.5), [16.0, 23.0, 30.0]);
        assert_eq!(ranks(100, 0.5), [40.0, 50.0, 61.0]);
    }

    #[test]
    fn a_high_quantile_of_thousands_has_an_interval() {
        assert_eq!(ranks(2_000, 0.99), [1_971.0, 1_980.0, 1_989.0]);
    }

    #[test]
    fn too_few_values_decide_nothing() {
        assert_eq!(ranks(367, 0.99)[2], f64::INFINITY);
        assert_eq!(ranks(368, 0.99)[2], 368.0);
        for count in [0, 5] {
            let median = Estimate::median(vec![3.0; count]);
            assert!(!median.is_within(0.5));
            assert_eq!(median.against(Bound::AtLeast(1.0)), Verdict::Undecided);
        }
    }

    #[test]
    fn a_verdict_needs_the_whole_interval_on_one_side() {
        let two_to_eight = Estimate::median((1..=9).map(f64::from));
        for (bound, verdict) in [
            (Bound::AtLeast(2.0), Verdict::Met),
            (Bound::AtLeast(3.0), Verdict::Undecided),
            (Bound::AtLeast(9.0), Verdict::Missed),
            (Bound::AtMost(8.0), Verdict::Met),
            (Bound::AtMost(7.0), Verdict::Undecided),
            (Bound::AtMost(1.0), Verdict::Missed),
            (Bound::Between(3.0, 9.0), Verdict::Undecided),
        ] {
            assert_eq!(two_to_eight.against(bound), verdict, "{bound:?}");
        }
    }
}
