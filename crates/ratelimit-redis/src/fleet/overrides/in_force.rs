//! All that a check reads while there are no overrides or blocks.

/// A process that syncs has yet to load all the entries.
pub(super) const INCOMPLETE: u8 = 1;
/// They are on their way, and checks wait for them.
pub(super) const WAITING: u8 = 2;
pub(super) const HAS_OVERRIDES: u8 = 4;
pub(super) const HAS_BLOCKS: u8 = 8;
pub(super) const HAS_CALLER_BLOCKS: u8 = 16;

/// What a request has to look for.
#[derive(Debug, Clone, Copy)]
pub struct InForce(pub(super) u8);

impl InForce {
    /// Whether the process is new, and the overrides and blocks are on their way.
    #[inline]
    pub fn is_loading(self) -> bool {
        self.0 & WAITING != 0
    }

    /// Whether any uid has an override, or may turn out to have one.
    #[inline]
    pub fn may_have_overrides(self) -> bool {
        self.0 & (INCOMPLETE | HAS_OVERRIDES) != 0
    }

    /// Whether any address is known to be blocked.
    #[inline]
    pub fn has_blocks(self) -> bool {
        self.0 & HAS_BLOCKS != 0
    }

    /// Whether any caller is known to be blocked.
    #[inline]
    pub fn has_caller_blocks(self) -> bool {
        self.0 & HAS_CALLER_BLOCKS != 0
    }
}
