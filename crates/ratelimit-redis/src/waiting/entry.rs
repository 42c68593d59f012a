//! One check in a queue.

use std::sync::Arc;

use ratelimit_core::{Verdict, engine::Micros};
use tokio::sync::{Notify, oneshot};

use crate::{Usage, check::Unclaimed, store::op::Op, support::clock::micros};

pub(super) struct Entry {
    pub(super) usages: Vec<Usage>,
    /// The position of the usage that is on this queue's account.
    index: usize,
    /// What it needs of that account.
    pub(super) cost: u64,
    /// Its cost with that of the likely checks ahead, when its turn was last worked out.
    pub(super) amount: u64,
    arrived: Micros,
    pub(super) deadline: Micros,
    pub(super) prospect: Prospect,
    pub(super) is_sent: bool,
    /// Only the store can tell whether its turn comes in time.
    pub(super) needs_forecast: bool,
    /// Has the waiter take another step.
    pub(super) signal: Arc<Notify>,
    reply: oneshot::Sender<Ending>,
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
    ) -> (Self, oneshot::Receiver<Ending>) {
        let (op, (reply, ending)) = (&usages[index].op, oneshot::channel());
        let mut entry = Self {
            cost: op.needed(),
            amount: 0,
            deadline: arrived + op.limit.longest_wait().unwrap_or(0),
            usages,
            index,
            arrived,
            prospect: Prospect::Unknown,
            is_sent: false,
            needs_forecast: false,
            signal: Arc::default(),
            reply,
        };
        if entry.others().next().is_none() {
            entry.prospect = Prospect::Likely;
        }
        (entry, ending)
    }

    /// The queue may be locked: a waiter leaves it before it stops listening, so no answer is dropped.
    pub(super) fn end(self, ending: Ending) {
        _ = self.reply.send(ending);
    }

    pub(super) fn op(&self) -> &Op {
        &self.usages[self.index].op
    }

    /// Its other usages that can refuse it.
    pub(super) fn others(&self) -> impl Iterator<Item = &Usage> {
        let all = self.usages.iter().enumerate();
        all.filter(|(index, usage)| *index != self.index && usage.limit().is_enforced())
            .map(|(_, usage)| usage)
    }

    /// How much it is expected to spend before those behind it.
    pub(super) fn expected_cost(&self) -> u64 {
        self.cost * u64::from(self.prospect == Prospect::Likely)
    }

    /// The same for its other accounts.
    pub(super) fn expected_elsewhere(&self) -> impl Iterator<Item = &Op> {
        let ops = self.others().map(|usage| &usage.op);
        ops.filter(|_| self.prospect == Prospect::Likely)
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
