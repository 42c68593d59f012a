/// Where a take stands among those that wait for its account. Redis uses it to let processes take
/// turns, and to keep each one's takes in order.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Turn {
    /// Random. It is bytes so that it fits the padding of an `Op`.
    pub(crate) process: [u8; 4],
    pub(crate) role: Role,
}

/// A take's place in its process's wait queue. The numbers are those of `lua/queue.lua`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Role {
    /// It will not wait.
    #[default]
    None = 0,
    Head = 1,
    Follower = 2,
    /// It found no queue, and starts one if it is refused.
    Newcomer = 3,
}

impl Turn {
    /// Whether the take comes from a wait queue.
    #[inline]
    pub(crate) fn is_queued(self) -> bool {
        matches!(self.role, Role::Head | Role::Follower)
    }
}
