/// A part of a quota: above 0, and at most the whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    parts: u32,
    out_of: u32,
}

impl Share {
    /// All of it.
    pub const WHOLE: Self = Self {
        parts: 1,
        out_of: 1,
    };

    /// `parts` out of `out_of`, brought within range.
    pub fn new(parts: u32, out_of: u32) -> Self {
        let out_of = out_of.max(1);
        Self {
            parts: parts.clamp(1, out_of),
            out_of,
        }
    }

    /// The greater of the two.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        let times = |a: Self, b: Self| u64::from(a.parts) * u64::from(b.out_of);
        if times(other, self) > times(self, other) {
            other
        } else {
            self
        }
    }

    /// Whether it is all of it.
    #[inline]
    pub fn is_whole(self) -> bool {
        self.parts == self.out_of
    }

    /// Its part of `amount`, rounded down, but not to zero.
    pub fn of(self, amount: u64) -> u64 {
        let part = u128::from(amount) * u128::from(self.parts) / u128::from(self.out_of);
        (part as u64).max(amount.min(1))
    }

    /// The amount of which `part` is this share.
    pub fn whole_of(self, part: u64) -> u64 {
        part.saturating_mul(self.out_of.into()) / u64::from(self.parts)
    }
}
