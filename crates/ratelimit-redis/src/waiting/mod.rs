//! Holds a check until its turn, for limits with a `max_wait`.
//!
//! A check stands in the queue of the limit that refused it, so a uid that has spent its own quota
//! does not hold up those who share another limit with it. When the first check's turn comes, it is
//! sent together with as many others as may fit, so a queue drains at the quota's rate however far
//! away Redis is. A check counts toward the turns of those behind it only once its other limits are
//! known to have room for it, so a uid cannot fill a shared queue with checks that will be refused.
//! A fast bucket's turns are booked a few milliseconds ahead, and each check stays until its own.
//! Turns between processes are the job of `lua/queue.lua`.

mod entry;
mod queue;
mod queues;
mod schedule;
mod waiter;

pub(crate) use self::{
    entry::Ending,
    queue::{Queue, Round, Step},
    queues::WaitQueues,
    schedule::forecast_parts,
    waiter::Waiter,
};
