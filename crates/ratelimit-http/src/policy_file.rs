//! What a policy file says, and where the code around it says otherwise.

use std::{panic::Location, path::PathBuf};

use ratelimit_redis::{
    ConfigError, Limiter,
    internal::{Internals, Settings, config_error, describe_span},
};

use crate::settings::PolicySettings;

#[derive(Debug)]
#[cfg_attr(not(feature = "policy-file"), allow(dead_code))]
pub(crate) struct PolicyFile {
    pub(crate) settings: PolicySettings,
    /// The `[store]` table over a limiter's defaults.
    pub(crate) store: Settings,
    /// The keys that the table has.
    pub(crate) store_keys: Vec<String>,
    pub(crate) digest: u64,
    pub(crate) path: Option<PathBuf>,
}

/// Something that both the file and the code say.
pub(crate) struct Difference {
    pub(crate) what: String,
    in_file: String,
    pub(crate) in_code: String,
}

impl PolicyFile {
    /// Fails if the code that makes the gate contradicts the file. Otherwise it gives the settings that
    /// have changed since the gate's `first` file, but that a running limiter cannot take.
    pub(crate) fn compare(
        &self,
        code: &PolicySettings,
        limiter: &Limiter,
        first: Option<&Self>,
        made_at: &Location<'_>,
    ) -> Result<Vec<Difference>, ConfigError> {
        let (running, built_from) = (Internals(limiter).settings(), &first.unwrap_or(self).store);
        let (mut conflicts, mut needing_restart) = (self.conflicts(code), Vec::new());
        for key in &self.store_keys {
            let [in_file, in_code, at_first] =
                [&self.store, running, built_from].map(|settings| store_value(settings, key));
            let list = match &**key {
                _ if in_file == in_code => continue,
                // A reload changes these two, unless code has stated them.
                "on_outage" if running.on_outage.is_none() || in_code == at_first => continue,
                "instances" if running.instances.is_none() || in_code == at_first => continue,
                "on_outage" | "instances" => &mut conflicts,
                _ if !Internals(limiter).is_on_redis() => continue,
                _ if first.is_none() => &mut conflicts,
                _ => &mut needing_restart,
            };
            list.push(Difference::new(format!("[store] {key}"), in_file, in_code));
        }
        let Some(conflict) = conflicts.first() else {
            return Ok(needing_restart);
        };
        let path = self.path.as_ref().map(|path| format!("{path:?}"));
        Err(config_error(format!(
            "{} is {} in {}, and {} in the code that makes the gate at {made_at}; say it in one place, and build the limiter with `Policy::store`",
            conflict.what,
            conflict.in_file,
            path.unwrap_or("the policy's text".into()),
            conflict.in_code,
        )))
    }

    /// The rules that code has added again, and the shared settings to which it gives another value.
    fn conflicts(&self, code: &PolicySettings) -> Vec<Difference> {
        let mut conflicts = Vec::new();
        for added in &code.rules {
            let mut rules = self.settings.rules.iter();
            if let Some(own) = rules.find(|own| own.name.eq_ignore_ascii_case(&added.name)) {
                let what = format!("the rule {:?}", own.name);
                conflicts.push(Difference::new(what, &own.quota, &added.quota));
            }
        }
        let [in_file, in_code] = [&self.settings, code].map(|http| {
            let header = (http.client_ip_header.as_ref()).map(|name| name.to_ascii_lowercase());
            [
                ("headers", http.headers.map(|style| format!("{style:?}"))),
                ("trusted_hops", http.trusted_hops.map(|n| n.to_string())),
                ("client_ip_header", header),
            ]
        });
        for pair in in_file.into_iter().zip(in_code) {
            if let ((key, Some(in_file)), (_, Some(in_code))) = pair
                && in_file != in_code
            {
                conflicts.push(Difference::new(format!("[http] {key}"), in_file, in_code));
            }
        }
        conflicts
    }

    /// The number of processes, if the file has the key. There is no number for `auto`.
    pub(crate) fn instances(&self) -> Option<Option<u32>> {
        let is_stated = self.store_keys.iter().any(|key| key == "instances");
        is_stated.then_some(self.store.instances)
    }
}

impl Difference {
    fn new(what: String, in_file: impl ToString, in_code: impl ToString) -> Self {
        Self {
            what,
            in_file: in_file.to_string(),
            in_code: in_code.to_string(),
        }
    }
}

fn store_value(settings: &Settings, key: &str) -> String {
    match key {
        "prefix" => format!("{:?}", settings.prefix.as_deref().unwrap_or_default()),
        "timeout" => describe_span(settings.timeout),
        "on_outage" => format!("{:?}", settings.on_outage.unwrap_or_default()),
        "instances" => settings.instances.map_or("auto".into(), |n| n.to_string()),
        _ => settings.sync_interval.map_or("off".into(), describe_span),
    }
}
