//! The tables and keys of a policy file.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use toml::Spanned;

use super::{
    store::StoreTable,
    value::{FlagOrList, List, Value, ValueOr},
};

const MAX_RULES: usize = 10_000;

type Rules = Vec<Spanned<RuleTable>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    #[serde(default)]
    pub(super) store: StoreTable,
    #[serde(default)]
    pub(super) http: HttpTable,
    #[serde(default, rename = "rule", deserialize_with = "rule_tables")]
    pub(super) rules: Option<Rules>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [http] table")]
pub(super) struct HttpTable {
    pub(super) headers: Option<Value>,
    #[serde(default)]
    pub(super) trusted_proxies: List,
    pub(super) trusted_hops: Option<Value>,
    pub(super) client_ip_header: Option<Value>,
    #[serde(default)]
    pub(super) block: List,
    #[serde(default)]
    pub(super) exempt: List,
    #[serde(default)]
    pub(super) except: List,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[rule]] table")]
pub(super) struct RuleTable {
    pub(super) name: Option<Value>,
    pub(super) quota: Option<Value>,
    pub(super) algorithm: Option<Value>,
    pub(super) burst: Option<Value>,
    pub(super) floor: Option<Value>,
    pub(super) lease: Option<Value>,
    pub(super) time_zone: Option<Value>,
    pub(super) day_starts: Option<Value>,
    pub(super) week_starts: Option<Value>,
    pub(super) month_starts: Option<Value>,
    pub(super) uid: Option<List>,
    pub(super) by_name: Option<Value>,
    pub(super) if_missing: Option<Value>,
    pub(super) ignore_case: Option<Value>,
    pub(super) reveal_uids: Option<Value>,
    pub(super) ipv4_prefix: Option<Value>,
    pub(super) ipv6_prefix: Option<Value>,
    pub(super) when: Option<Conditions>,
    pub(super) unless: Option<Conditions>,
    pub(super) routes: Option<List>,
    #[serde(default)]
    pub(super) except: List,
    #[serde(default)]
    pub(super) exempt: List,
    pub(super) cost: Option<ValueOr<BTreeMap<String, Value>>>,
    pub(super) tiers: Option<Tiers>,
    pub(super) count_status: Option<List>,
    pub(super) refund_status: Option<List>,
    pub(super) mode: Option<Value>,
    #[serde(default)]
    pub(super) notify_at: List,
    pub(super) max_wait: Option<Value>,
    pub(super) tolerance: Option<Value>,
    pub(super) ban: Option<Spanned<BanTable>>,
    pub(super) on_outage: Option<Value>,
    pub(super) headers: Option<Value>,
}

pub(super) type Conditions = ValueOr<BTreeMap<Spanned<String>, FlagOrList>>;

pub(super) type Tiers = ValueOr<BTreeMap<Spanned<String>, ValueOr<QuotaTable>>>;

/// A tier's quota with its options. A rule has the same keys among its own.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QuotaTable {
    pub(super) quota: Option<Value>,
    pub(super) burst: Option<Value>,
    pub(super) floor: Option<Value>,
    pub(super) lease: Option<Value>,
    pub(super) time_zone: Option<Value>,
    pub(super) day_starts: Option<Value>,
    pub(super) week_starts: Option<Value>,
    pub(super) month_starts: Option<Value>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as {{ after = \"3/1h\", for = \"24h\" }}"
)]
pub(super) struct BanTable {
    pub(super) after: Option<Value>,
    #[serde(rename = "for")]
    pub(super) length: Option<Value>,
}

fn rule_tables<'de, D: Deserializer<'de>>(tables: D) -> Result<Option<Rules>, D::Error> {
    tables.deserialize_seq(RuleTables).map(Some)
}

struct RuleTables;

impl<'de> Visitor<'de> for RuleTables {
    type Value = Rules;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[[rule]] tables")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut tables: A) -> Result<Self::Value, A::Error> {
        if let Some(count) = tables.size_hint().filter(|count| *count > MAX_RULES) {
            return Err(de::Error::custom(format!(
                "{count} rules are too many; use at most 10,000, and tiers for what differs by customer"
            )));
        }
        std::iter::from_fn(|| tables.next_element().transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, _: A) -> Result<Self::Value, A::Error> {
        Err(de::Error::custom(
            "start each rule with [[rule]], in double brackets, and give it a `name` key",
        ))
    }
}
