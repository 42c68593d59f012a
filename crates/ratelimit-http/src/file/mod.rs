//! Reads a policy from TOML. What [`CompiledPolicy`] then refuses is traced to its line.

mod error;
mod rule;
mod value;
mod variables;

use std::{fs::File, hash::BuildHasher, io::Read, path::Path, str::FromStr, sync::Arc};

use foldhash::quality::FixedState;
use ratelimit_redis::{
    ConfigError, LimiterBuilder,
    internal::{Settings, parse_duration},
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use self::{error::Text, value::Value};
use crate::{
    HeaderStyle, Policy,
    compile::{CompiledPolicy, PolicyError},
    policy_file::PolicyFile,
    settings::PolicySettings,
};

const MAX_BYTES: usize = 1 << 20;
const MAX_RULES: usize = 10_000;
const STORE_KEYS: &str = "prefix timeout on_outage instances sync_interval";
const HTTP_KEYS: &str = "headers trusted_proxies trusted_hops client_ip_header block exempt except";
const HEADER_STYLES: [(&str, HeaderStyle); 5] = [
    ("draft-10", HeaderStyle::Draft10),
    ("draft-6", HeaderStyle::Draft6),
    ("x-ratelimit", HeaderStyle::XRateLimit),
    ("openai", HeaderStyle::OpenAi),
    ("none", HeaderStyle::None),
];

impl Policy {
    /// Reads a policy file of at most 1 MB and 10,000 rules. [`str::parse`] reads the same from text.
    ///
    /// A string may have variables from the environment, as in `"${API_QUOTA:-100/minute}"`.
    ///
    /// An error names the file, the line, the value and the remedy. What code may yet add, such as the
    /// word on proxies, is checked by [`Gate::new`](crate::Gate::new).
    ///
    /// ```no_run
    /// # use ratelimit_http::{Gate, Policy};
    /// let policy = Policy::from_file("policy.toml")?;
    /// let limiter = policy.store().redis("redis://127.0.0.1")?;
    /// let gate = Gate::new(limiter, policy)?;
    /// gate.watch("policy.toml")?;
    /// # Ok::<(), ratelimit_http::ConfigError>(())
    /// ```
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        parse(&read(path)?, Some(path))
    }

    /// A limiter's settings, as the file's `[store]` table gives them. Add what stays out of the
    /// file, such as a [secret](LimiterBuilder::secret) and the [URL](LimiterBuilder::redis).
    pub fn store(&self) -> LimiterBuilder {
        self.store_settings().cloned().unwrap_or_default().builder()
    }
}

impl FromStr for Policy {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        parse(text.as_bytes(), None)
    }
}

/// Reads no more than it takes to see that a file is too large.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            let (path, message) = (Some(path), format!("cannot read the policy file: {error}"));
            Text { path, text: "" }.error(None, message)
        })?;
    Ok(bytes)
}

pub(crate) fn digest(bytes: &[u8]) -> u64 {
    FixedState::default().hash_one(bytes)
}

pub(crate) fn parse(bytes: &[u8], path: Option<&Path>) -> Result<Policy, ConfigError> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = Text { path, text: &text };
    if bytes.len() > MAX_BYTES {
        let remedy = "shorten it, with tiers for what differs by customer";
        return Err(text.error(None, format!("the policy is over 1 MB; {remedy}")));
    }
    text.refuse_garbled()?;
    let tables = DeTable::parse(text.text).map_err(|error| text.syntax_error(&error))?;
    let tables = Spanned::new(tables.span(), DeValue::Table(tables.into_inner()));
    let root = Value::root(&text, &tables);
    root.check_table("", "store http rule")?;

    let store_table = root.get("store");
    let store = store_table.map(store).transpose()?.unwrap_or_default();
    let store_keys = store_table.into_iter().flat_map(Value::entries);
    let rules = rule_tables(&text, root)?;
    let settings = PolicySettings {
        rules: rules.iter().map(rule::read).collect::<Result<_, _>>()?,
        ..root.get("http").map(http).transpose()?.unwrap_or_default()
    };
    CompiledPolicy::new(&settings).map_err(|error| {
        let table = error.rule.map(|index| rules[index]).or(root.get("http"));
        locate(&error, table.unwrap_or(root)).error(ConfigError::from(error))
    })?;
    let file = Some(Arc::new(PolicyFile {
        settings,
        store,
        store_keys: store_keys.map(|value| value.key.into()).collect(),
        digest: digest(bytes),
        path: path.map(Path::to_owned),
    }));
    let code = PolicySettings::default();
    Ok(Policy { code, file })
}

fn rule_tables<'a>(text: &Text<'_>, root: Value<'a>) -> Result<Vec<Value<'a>>, ConfigError> {
    // A file that is caught half written must not lift every limit.
    let Some(list) = root.get("rule") else {
        let message = "the policy is empty of rules; add a [[rule]] with a `name` and a `quota`, or, to limit nothing, start the file with `rule = []`";
        return Err(text.error(None, message));
    };
    if !list.toml().is_array() {
        let message = "start each rule with [[rule]], in double brackets, and give it a `name` key";
        return Err(list.error(message));
    }
    match list.items() {
        tables if tables.len() <= MAX_RULES => Ok(tables),
        tables => Err(list.error(format!(
            "{} rules are too many; use at most 10,000, and tiers for what differs by customer",
            tables.len()
        ))),
    }
}

/// The part of a table that the compiler knows only by its key and value.
fn locate<'a>(error: &PolicyError, table: Value<'a>) -> Value<'a> {
    let setting = table.get(error.key).unwrap_or(table);
    let item = error.value.as_deref().and_then(|wanted| {
        let is_it = |item: &Value<'_>| item.text().is_ok_and(|text| text == wanted);
        (setting.get(wanted)).or_else(|| setting.items().into_iter().find(is_it))
    });
    item.unwrap_or(setting)
}

fn store(table: Value<'_>) -> Result<Settings, ConfigError> {
    let mut store = Settings::default();
    for value in table.table("[store]")? {
        match value.key {
            "prefix" => store.prefix = Some(value.text()?),
            "timeout" => store.timeout = value.read(parse_duration)?,
            "on_outage" => store.on_outage = Some(value.choice(&rule::ON_OUTAGE)?),
            "instances" if value.is("auto") => store.instances = None,
            "instances" => {
                let hint = "of processes; write it as 4, or \"auto\" to count them";
                store.instances = Some(value.number(hint)?);
            }
            "sync_interval" if value.is("off") => store.sync_interval = None,
            "sync_interval" => {
                let or_off = |error| format!("{error}, or \"off\"");
                store.sync_interval =
                    Some(value.read(|text| parse_duration(text).map_err(or_off))?);
            }
            _ => return Err(value.unknown_key(STORE_KEYS)),
        }
        // Only this value is new, so a mistake is in it.
        value.read(|_| store.clone().builder().check())?;
    }
    match table.get("instances") {
        Some(instances) if store.check_instances().is_err() => Err(instances.error(
            "instances is auto, but the sync that counts them is off; turn it on, or give a number",
        )),
        _ => Ok(store),
    }
}

fn http(table: Value<'_>) -> Result<PolicySettings, ConfigError> {
    let mut http = PolicySettings::default();
    for value in table.table("[http]")? {
        match value.key {
            "headers" => http.headers = Some(value.choice(&HEADER_STYLES)?),
            "trusted_proxies" => http.trusted_proxies = value.texts()?,
            "trusted_hops" => {
                http.trusted_hops = Some(value.number("of proxies; write it as 0, 1 or 2")?);
            }
            "client_ip_header" => http.client_ip_header = Some(value.text()?.trim().into()),
            "block" => http.block = value.texts()?,
            "exempt" => http.exempt = value.texts()?,
            "except" => http.except = value.texts()?,
            _ => return Err(value.unknown_key(HTTP_KEYS)),
        }
    }
    Ok(http)
}
