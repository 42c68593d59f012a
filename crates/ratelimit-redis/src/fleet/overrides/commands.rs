//! What an operator can ask of the overrides and blocks.

use std::{net::IpAddr, sync::Arc, time::Duration};

use ratelimit_core::{Quota, internal::checked_span};

use super::{
    HAS_BLOCKS, Overrides,
    table::{BLOCK_VALUE, override_id, override_value},
};
use crate::{
    Block, Error, Limit, Override, OverrideQuota, UidHandle,
    uid::address::{parse_range, unwrap_ipv4},
};

/// A longer uid is listed by its handle, so that each process's copy stays small.
const MAX_SHOWN_UID: usize = 256;

impl Overrides {
    /// `shown` is the uid itself, if it may be listed.
    pub(crate) async fn set(
        self: &Arc<Self>,
        limit: &Limit,
        handle: UidHandle,
        shown: Option<&[u8]>,
        quota: OverrideQuota,
        duration: Option<Duration>,
    ) -> Result<(), Error> {
        let duration = checked(duration)?;
        if let OverrideQuota::Limited(quota) = &quota {
            check_quota(limit, quota)?;
        }
        let value = override_value(&quota, shown.filter(|uid| uid.len() <= MAX_SHOWN_UID));
        self.write(override_id(limit, handle), value, duration)
            .await?;
        Ok(())
    }

    pub(crate) async fn clear(
        self: &Arc<Self>,
        limit: &Limit,
        handle: UidHandle,
    ) -> Result<bool, Error> {
        self.write(override_id(limit, handle), Vec::new(), None)
            .await
    }

    pub(crate) async fn block(
        self: &Arc<Self>,
        range: &str,
        duration: Option<Duration>,
    ) -> Result<(), Error> {
        let range = parse_range(range).map_err(Error::invalid)?;
        if range.prefix_len() == 0 {
            return Err(Error::invalid(format_args!(
                "{range} would block every client; give a narrower range"
            )));
        }
        let (id, duration) = (range.to_string(), checked(duration)?);
        self.write(id, BLOCK_VALUE.into(), duration).await?;
        Ok(())
    }

    pub(crate) async fn unblock(self: &Arc<Self>, range: &str) -> Result<bool, Error> {
        let range = parse_range(range).map_err(Error::invalid)?;
        self.write(range.to_string(), Vec::new(), None).await
    }

    pub(crate) fn is_blocked(&self, ip: IpAddr) -> bool {
        if !self.has_any_of(HAS_BLOCKS) {
            return false;
        }
        let table = self.table();
        let holds = |ip| table.blocks_address(ip, || self.clock.ticks());
        let (ip, unwrapped) = (ip.to_canonical(), unwrap_ipv4(ip));
        holds(ip) || (unwrapped != ip && holds(unwrapped))
    }

    pub(crate) async fn list_overrides(self: &Arc<Self>) -> Result<Vec<Override>, Error> {
        self.refresh(|_| true).await?;
        let mut all = self.table().overrides(self.clock.ticks());
        fn order(one: &Override) -> impl Ord {
            (&one.limit_name, &one.uid, one.handle.0.0)
        }
        all.sort_unstable_by(|one, other| order(one).cmp(&order(other)));
        Ok(all)
    }

    pub(crate) async fn list_blocks(self: &Arc<Self>) -> Result<Vec<Block>, Error> {
        self.refresh(|_| true).await?;
        let mut all = self.table().blocks(self.clock.ticks());
        all.sort_unstable_by_key(|block| block.range);
        Ok(all)
    }
}

fn check_quota(limit: &Limit, quota: &Quota) -> Result<(), Error> {
    let (name, expected) = (limit.name(), limit.quota().algorithm());
    if quota.algorithm() != expected {
        return Err(Error::invalid(format_args!(
            "the override is {}, so it would lose the usage; use {expected}, as {name:?} does",
            quota.algorithm()
        )));
    }
    limit.under(quota).map(drop).map_err(Error::invalid)
}

fn checked(duration: Option<Duration>) -> Result<Option<Duration>, Error> {
    if let Some(duration) = duration {
        checked_span("duration", duration).map_err(Error::invalid)?;
    }
    Ok(duration)
}
