//! Stores one entry, in Redis or in memory.

use std::{sync::Arc, time::Duration};

use super::{Overrides, failed, history::HistoryEntry, replacement::Quotas, table::Row};
use crate::{
    Error,
    store::redis::{Entry, MAX_ENTRIES},
};

impl Overrides {
    /// Sets an entry, or removes it if `value` is empty. Returns whether it was in force before.
    pub(super) async fn write(
        self: &Arc<Self>,
        id: &str,
        value: &[u8],
        duration: Option<Duration>,
        line: HistoryEntry,
    ) -> Result<bool, Error> {
        let Some(redis) = &self.redis else {
            return self.write_in_memory(id, value, duration, line);
        };
        let written = redis
            .write_override(id, value, duration, &line.to_line())
            .await;
        let written = written
            .map_err(|error| failed("changed", &error))?
            .ok_or_else(full)?;
        let was_in_force = written.was_in_force;
        self.adopt(written).await;
        Ok(was_in_force)
    }

    fn write_in_memory(
        &self,
        id: &str,
        value: &[u8],
        duration: Option<Duration>,
        line: HistoryEntry,
    ) -> Result<bool, Error> {
        let entry = Entry {
            id: id.into(),
            stamp: 0,
            end: duration.map(|duration| duration.as_millis() as u64),
            value: value.into(),
        };
        let now = self.clock.ticks();
        let row = Row::read(entry, 0, now, &mut Quotas::default());
        self.change(|table| {
            table.expire(now, false);
            let was_in_force = table.delete(id, 0);
            if !value.is_empty() {
                if table.count_active() >= MAX_ENTRIES {
                    return Err(full());
                }
                table.merge(row);
            }
            if was_in_force || !value.is_empty() {
                self.record_in_memory(line);
            }
            Ok(was_in_force)
        })
    }
}

fn full() -> Error {
    Error::invalid(format_args!(
        "there are {MAX_ENTRIES} overrides and blocks already, which is the most; remove some, or give these uids a tier"
    ))
}
