//! The `[store]` table: the limiter's own settings.

use ratelimit_redis::{OnOutage, internal::parse_duration};
use serde::Deserialize;

use super::{error::FileError, value::Value};
use crate::origin::{Instances, Store, SyncInterval};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [store] table")]
pub(super) struct StoreTable {
    prefix: Option<Value>,
    timeout: Option<Value>,
    on_outage: Option<Value>,
    instances: Option<Value>,
    sync_interval: Option<Value>,
}

impl Store {
    /// Lets the builder judge the settings so far, of which `latest` alone is new.
    fn check(&self, latest: &Value) -> Result<(), FileError> {
        latest.read(|_| self.builder().memory().map(drop))
    }
}

impl StoreTable {
    pub(super) fn read(self) -> Result<Store, FileError> {
        let mut store = Store {
            on_outage: self.on_outage.as_ref().map(on_outage).transpose()?,
            ..Store::default()
        };
        if let Some(prefix) = self.prefix {
            store.prefix = Some(prefix.text.clone());
            store.check(&prefix)?;
        }
        if let Some(timeout) = self.timeout {
            store.timeout = Some(timeout.duration()?);
            store.check(&timeout)?;
        }
        if let Some(interval) = self.sync_interval {
            store.sync_interval = Some(match interval.choice(&[("off", SyncInterval::Off)]) {
                Ok(off) => off,
                Err(_) => SyncInterval::Every(interval.read(|text| {
                    parse_duration(text).map_err(|error| format!("{error}, or \"off\""))
                })?),
            });
            store.check(&interval)?;
        }
        if let Some(instances) = self.instances {
            let usual = "of processes; write it as 4, or \"auto\" to count them";
            store.instances = Some(match instances.choice(&[("auto", Instances::Auto)]) {
                Ok(auto) => auto,
                Err(_) => Instances::Fixed(instances.number(usual)?),
            });
            store.check(&instances)?;
            if (store.instances, store.sync_interval)
                == (Some(Instances::Auto), Some(SyncInterval::Off))
            {
                instances.read(|_| Err("instances is auto, but the sync that counts them is off; turn it on, or give a number"))?
            }
        }
        Ok(store)
    }
}

pub(super) fn on_outage(value: &Value) -> Result<OnOutage, FileError> {
    value.choice(&[
        ("local", OnOutage::Local),
        ("allow", OnOutage::Allow),
        ("deny", OnOutage::Deny),
    ])
}
