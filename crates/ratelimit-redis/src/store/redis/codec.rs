//! The packed arguments and reply of the script. Numbers are little-endian, and those wider
//! than 16 bits travel as the doubles that Lua uses.

use std::time::Duration;

use bytes::{Buf, BufMut};
use ratelimit_core::{
    Algorithm, Verdict,
    engine::{Action, Micros, Outcome, Taken, is_counted, mark_id, threshold_amount},
};

use super::keys::has_slots;
use crate::{Limit, store::op::Op, support::clock::micros};

const LENDS: u8 = 1;
const BANS: u8 = 2;
const SHADOW: u8 = 4;
const CALENDAR: u8 = 8;
const WAITS: u8 = 16;
const SOFT: u8 = 32;
const NOTIFIES: u8 = 64;

pub(super) const OPERATION_SIZE: usize = 29;

const BUCKET_TAG: u8 = 0x81;
const WINDOW_TAG: u8 = 0x82;

/// `now` is the best guess at Redis's time, for the edges of a calendar.
pub(super) fn put_terms(limit: &Limit, now: impl FnOnce() -> Micros, out: &mut Vec<u8>) {
    let quota = limit.quota();
    let is_calendar = quota.algorithm() == Algorithm::Calendar;
    out.put_u8(quota.algorithm().spec().script_code);
    out.put_u8(
        (LENDS * u8::from(has_slots(limit)))
            | (BANS * u8::from(limit.ban_rule().is_some()))
            | (SHADOW * u8::from(limit.is_shadow()))
            | (CALENDAR * u8::from(is_calendar))
            | (WAITS * u8::from(limit.longest_wait().is_some()))
            | (SOFT * u8::from(limit.is_soft()))
            | (NOTIFIES * u8::from(limit.notifies())),
    );
    let period = quota.period().map_or(0, micros);
    // The script counts nothing under a count of 0, and a window's count has no other use.
    let count = quota.count().max(is_counted(quota, limit.is_soft()).into());
    put(&[count, quota.capacity(), period, quota.lent()], out);
    if has_slots(limit) {
        put(&[quota.lease_micros()], out);
    }
    if let Some(ban) = limit.ban_rule() {
        put(&[ban.refusals.into(), ban.within, ban.length], out);
    }
    if let Some(max_wait) = limit.longest_wait() {
        put(&[max_wait, limit.overdraft()], out);
    }
    if limit.notifies() {
        put(&[mark_id(quota), limit.thresholds().len() as u64], out);
        for &percent in limit.thresholds() {
            put(&[percent.into(), threshold_amount(quota, percent)], out);
        }
    }
    if is_calendar {
        let current = quota.calendar_period(now());
        let before = quota.calendar_period(current.start.saturating_sub(1));
        let after = quota.calendar_period(current.end);
        put(&[before.start, current.start, current.end, after.end], out);
    }
}

/// Where an account's terms and first key stand among the arguments, from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) terms: u16,
    pub(super) key: u16,
}

impl Place {
    pub(super) fn terms_index(self) -> usize {
        usize::from(self.terms) - 1
    }
}

/// What the script does after reading an operation.
#[derive(Clone, Copy)]
pub(super) enum Next {
    Decide = 0,
    /// Reads another of the same request.
    Operation = 1,
    /// Decides the request without spending.
    Judge = 2,
}

/// An operation as the script gets it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Operation {
    pub(super) action: Action,
    pub(super) place: Place,
    pub(super) claimant: u32,
}

impl Operation {
    /// A take that can hold no slot has its turn in that field.
    #[inline]
    pub(super) fn of(op: &Op, place: Place) -> Self {
        let (mut action, claimant) = (op.action, op.claimant);
        if let Action::Take { slot, .. } = &mut action
            && op.limit.longest_wait().is_some()
            && !op.limit.lends()
        {
            *slot = u64::from(u32::from_le_bytes(op.turn.process)) << 2 | op.turn.role as u64;
        }
        Self {
            action,
            place,
            claimant,
        }
    }
}

/// One operation of a request that was made `times` times.
pub(super) fn put_operation(operation: Operation, times: u16, next: Next, out: &mut Vec<u8>) {
    let Operation { action, place, .. } = operation;
    let (code, amount, detail) = match action {
        Action::Take {
            cost, slot, strike, ..
        } => (u8::from(!strike), cost, slot),
        Action::Charge { amount, stamp } => (2, amount, stamp),
        Action::Refund { amount, stamp } => (3, amount, stamp),
        Action::Reset => (4, 0, 0),
        Action::Release { cost, slot } => (5, cost, slot),
        Action::Renew { cost, slot } => (6, cost, slot),
        Action::Ban { length } => (7, 0, length),
        Action::Strike => (8, 0, 0),
        Action::Pause { length } => (9, 0, length),
        Action::Forecast { amount } => (10, amount, 0),
    };
    out.put_u8(next as u8);
    out.put_u16_le(times);
    out.put_u8(code);
    out.put_u16_le(place.terms);
    out.put_u16_le(place.key);
    put(&[amount, detail], out);
    out.put_u32_le(operation.claimant);
    out.put_u8((action.needed() > amount).into());
}

/// Whether `lua/express.lua` can decide `action` under these terms.
pub(super) fn is_express(action: Action, limit: &Limit) -> bool {
    let quota = limit.quota();
    matches!(action, Action::Take { cost, .. } if (1..=quota.capacity()).contains(&cost))
        && matches!(
            quota.algorithm(),
            Algorithm::TokenBucket | Algorithm::FixedWindow
        )
        && quota.count() > 0
        && !limit.lends()
        && limit.is_enforced()
        && limit.ban_rule().is_none()
        && limit.longest_wait().is_none()
        && !limit.notifies()
}

/// Begins `length` express requests on consecutive keys, each made `times` times. The `width` takes
/// of one of them follow.
pub(super) fn put_run(length: u16, times: u16, width: u16, out: &mut Vec<u8>) {
    for number in [length, times, width] {
        out.put_u16_le(number);
    }
}

pub(super) fn put_take(action: Action, limit: &Limit, out: &mut Vec<u8>) {
    let Action::Take { cost, .. } = action else {
        return;
    };
    let quota = limit.quota();
    out.put_u8((quota.algorithm() == Algorithm::TokenBucket).into());
    let period = quota.period().map_or(0, micros);
    put(&[cost, quota.count(), quota.capacity(), period], out);
}

fn put(numbers: &[u64], out: &mut Vec<u8>) {
    for number in numbers {
        out.put_f64_le(*number as f64);
    }
}

pub(super) fn get_time(bytes: &mut &[u8]) -> Option<Micros> {
    Some(bytes.try_get_f64_le().ok()? as Micros)
}

/// Reads the stored value with which an express request is admitted, if that is what comes next.
pub(super) fn get_admission(bytes: &mut &[u8], limit: &Limit, now: Micros) -> Option<Outcome> {
    let (&tag, mut rest) = bytes.split_first()?;
    let mut number = |size| rest.try_get_uint_le(size).ok();
    let quota = limit.quota();
    let period = quota.period().filter(|_| tag >= BUCKET_TAG).map(micros)?;
    let (stamp, used, until_one) = match tag {
        WINDOW_TAG => (number(7)?, number(6)?, period),
        BUCKET_TAG => {
            let (_since, updated, used, carry) = (number(7)?, number(7)?, number(6)?, number(6)?);
            (
                updated,
                used,
                period.saturating_sub(carry).div_ceil(quota.count()),
            )
        }
        _ => return None,
    };
    *bytes = rest;
    let reset = (stamp + until_one).saturating_sub(now);
    Some(Outcome {
        taken: Taken::Spent(stamp),
        ..Outcome::new(
            Verdict::Allowed,
            quota.capacity().saturating_sub(used),
            Some(reset),
        )
    })
}

/// Reads how many of the identical requests are admitted, and the outcome after the last of them. A key
/// that holds a foreign value has none.
pub(super) fn get_answer(bytes: &mut &[u8]) -> Option<(u16, Option<Outcome>)> {
    let (code, admitted) = (bytes.try_get_u8().ok()?, bytes.try_get_u16_le().ok()?);
    let mut number = || bytes.try_get_f64_le().ok();
    let (value, left, reset) = (number()?, number()?, number()?);
    // A negative time stands for none, and a negative amount for an overage. The casts stop at 0.
    let [value, reset] = [value, reset].map(|time| (time >= 0.0).then_some(time as u64));
    let (remaining, overage) = (left as u64, -left as u64);
    let wait = value.map(Duration::from_micros);
    let (verdict, taken) = match code {
        0 => (Verdict::Allowed, Taken::Nothing),
        1 => (Verdict::Allowed, Taken::Spent(value?)),
        2 => (Verdict::Allowed, Taken::Held),
        3 => (Verdict::Later { wait }, Taken::Nothing),
        4 => (Verdict::Banned { wait: wait? }, Taken::Nothing),
        5 => (Verdict::NeverFits, Taken::Nothing),
        6 => return Some((admitted, None)),
        7 => (Verdict::Allowed, Taken::Surplus(value?)),
        _ => return None,
    };
    let outcome = Some(Outcome {
        verdict,
        remaining,
        overage,
        reset,
        taken,
        marks: 0,
    });
    Some((admitted, outcome))
}

/// Reads what follows the answer to a claim: its marks, unless their key holds a foreign value.
pub(super) fn get_marks(bytes: &mut &[u8]) -> Option<Option<u16>> {
    Some(bytes.try_get_i32_le().ok()?.try_into().ok())
}
