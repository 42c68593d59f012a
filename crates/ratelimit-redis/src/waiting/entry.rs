//! One check in a queue.

use std::sync::Arc;

use ratelimit_core::{Verdict, engine::Micros};
use tokio::sync::{Notify, oneshot};

use super::schedule::{TurnTime, needs_forecast};
use crate::{Usage, check::Unclaimed, store::op::Op, support::clock::micros};

pub(super) struct Entry {
    pub(super) usages: Vec<Usage>,
    /// The position of the usage that is on this queue's account.
    index: usize,
    arrived: Micros,
    pub(super) deadline: Micros,
    pub(super) prospect: Prospect,
    pub(super) is_sent: bool,
    pub(super) needs_forecast: bool,
    /// Has the waiter take another step.
    pub(super) signal: Arc<Notify>,
    pub(super) reply: oneshot::Sender<Ending>,
}

/// Whether a check's other limits will let it use its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Prospect {
    /// They are being asked.
    Unknown,
    /// They have room for it, beside the queue's other likely checks.
    Likely,
    /// They have no room now, but may have by its turn.
    Doubtful,
}

/// How a check leaves a queue.
pub(crate) enum Ending {
    /// With the store's answer, which this queue's account does not hold up.
    Answered { usages: Unclaimed, sent: Micros },
    /// Without being sent, which could take what is due to those ahead.
    Refused(Vec<Usage>),
}

impl Entry {
    pub(super) fn new(
        usages: Vec<Usage>,
        index: usize,
        arrived: Micros,
        signal: Arc<Notify>,
        reply: oneshot::Sender<Ending>,
    ) -> Self {
        let op = &usages[index].op;
        let prospect = match other_limits(&usages, index).next() {
            Some(_) => Prospect::Unknown,
            None => Prospect::Likely,
        };
        Self {
            needs_forecast: needs_forecast(op),
            deadline: arrived + op.limit.longest_wait().unwrap_or(0),
            usages,
            index,
            arrived,
            prospect,
            is_sent: false,
            signal,
            reply,
        }
    }

    pub(super) fn op(&self) -> &Op {
        &self.usages[self.index].op
    }

    pub(super) fn other_ops(&self) -> impl Iterator<Item = &Op> {
        other_limits(&self.usages, self.index).map(|usage| &usage.op)
    }

    /// How much it is expected to spend before those behind it.
    pub(super) fn expected_cost(&self) -> u64 {
        match self.prospect {
            Prospect::Likely => self.op().needed(),
            Prospect::Unknown | Prospect::Doubtful => 0,
        }
    }

    /// Has its turn asked for again, if only the store can tell it.
    pub(super) fn forget_forecast(&mut self) {
        self.needs_forecast = needs_forecast(self.op());
    }

    pub(super) fn misses(&self, turn: Option<TurnTime>) -> bool {
        !self.is_sent && turn.is_some_and(|turn| turn.earliest > self.deadline)
    }

    /// Whether another of its limits, asked at `sent`, refuses it for longer than it can wait.
    pub(super) fn cannot_outwait(&self, usage: &Usage, sent: Micros) -> bool {
        let limit = usage.limit();
        let deadline = self
            .deadline
            .max(self.arrived + limit.longest_wait().unwrap_or(0));
        match usage.verdict() {
            // A slot or a lent token may come back at any moment.
            Verdict::Later { .. } if limit.lends() => false,
            Verdict::Later { wait: Some(wait) } => sent + micros(wait) > deadline,
            _ => usage.refuses(),
        }
    }
}

/// The usages that can refuse a check, apart from the one at `index`.
pub(super) fn other_limits(usages: &[Usage], index: usize) -> impl Iterator<Item = &Usage> {
    let all = usages.iter().enumerate();
    all.filter(move |(other, usage)| *other != index && usage.op.limit.is_enforced())
        .map(|(_, usage)| usage)
}
