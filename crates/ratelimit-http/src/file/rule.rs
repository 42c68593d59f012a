//! From a `[[rule]]` table to a [`Rule`].

use ratelimit_redis::{Algorithm, Ban, internal::parse_rate};
use toml::Spanned;

use super::{
    error::FileError,
    schema::{BanTable, Conditions, QuotaTable, RuleTable, Tiers},
    store::on_outage,
    value::{FlagOrList, List, ValueOr},
    variables::Expanded,
};
use crate::{IfMissing, Rule, Uid, condition::Effect};

pub(super) fn read(table: Spanned<RuleTable>, expanded: &Expanded) -> Result<Rule, FileError> {
    let (at, mut table) = (table.span().start, table.into_inner());
    let Some(name) = table.name.take() else {
        let message = "this rule has no `name`; add one, such as name = \"api\"";
        return Err(FileError::new(at, message));
    };
    table
        .into_rule(&name.text, at, expanded)
        .map_err(|error| error.in_rule(&name.text))
}

impl RuleTable {
    fn into_rule(mut self, name: &str, at: usize, expanded: &Expanded) -> Result<Rule, FileError> {
        let algorithm = match &self.algorithm {
            Some(algorithm) => algorithm.read(str::parse)?,
            None => Algorithm::TokenBucket,
        };
        let quota = QuotaTable {
            quota: self.quota.take(),
            burst: self.burst.take(),
            floor: self.floor.take(),
            lease: self.lease.take(),
            time_zone: self.time_zone.take(),
            day_starts: self.day_starts.take(),
            week_starts: self.week_starts.take(),
            month_starts: self.month_starts.take(),
        };
        let mut rule = Rule::new(name, quota.read(algorithm, at)?);
        if let Some(tiers) = self.tiers.take() {
            rule = with_tiers(rule, tiers, &quota, algorithm)?;
        }
        let rule = self.add_selection(rule, expanded)?;
        let rule = self.add_costs(rule)?;
        self.add_enforcement(rule)
    }

    /// Which requests count, and against whom.
    fn add_selection(&self, mut rule: Rule, expanded: &Expanded) -> Result<Rule, FileError> {
        if let Some(routes) = &self.routes {
            rule = rule.routes(routes.texts());
        }
        if let Some(sources) = &self.uid {
            rule = rule.per(uid(sources)?);
        }
        if let Some(if_missing) = &self.if_missing {
            let choices = [("refuse", IfMissing::Refuse), ("skip", IfMissing::Skip)];
            rule = rule.if_missing(if_missing.choice(&choices)?);
        }
        if let Some(ignore_case) = &self.ignore_case
            && ignore_case.flag()?
        {
            rule = rule.ignore_case();
        }
        if let Some(by_name) = &self.by_name
            && by_name.flag()?
        {
            rule = rule.by_name();
        }
        if let Some(reveal_uids) = &self.reveal_uids
            && reveal_uids.flag()?
        {
            rule = rule.reveal_uids();
        }
        if let Some(conditions) = &self.when {
            rule = with_conditions(rule, Effect::When, conditions, expanded)?;
        }
        if let Some(conditions) = &self.unless {
            rule = with_conditions(rule, Effect::Unless, conditions, expanded)?;
        }
        if let Some(bits) = &self.ipv4_prefix {
            rule = rule.ipv4_prefix(bits.number("from 1 to 32; write it as 24")?);
        }
        if let Some(bits) = &self.ipv6_prefix {
            rule = rule.ipv6_prefix(bits.number("from 1 to 128; write it as 64")?);
        }
        Ok(rule.except(self.except.texts()).exempt(self.exempt.texts()))
    }

    /// What they are charged.
    fn add_costs(&self, mut rule: Rule) -> Result<Rule, FileError> {
        match &self.cost {
            None => {}
            Some(ValueOr::Value(cost)) => rule = rule.cost(cost.amount()?),
            Some(ValueOr::Table(costs)) => {
                for (route, cost) in costs {
                    rule = if route.trim().eq_ignore_ascii_case("default") {
                        rule.cost(cost.amount()?)
                    } else {
                        rule.cost_for(route, cost.amount()?)
                    };
                }
            }
        }
        if let Some(list) = &self.count_status {
            rule = rule.count_status(statuses(list)?);
        }
        if let Some(list) = &self.refund_status {
            rule = rule.refund_status(statuses(list)?);
        }
        Ok(rule)
    }

    /// How the quota is enforced, and what clients are told.
    fn add_enforcement(&self, mut rule: Rule) -> Result<Rule, FileError> {
        if let Some(mode) = &self.mode {
            type SetMode = fn(Rule) -> Rule;
            let modes: [(_, SetMode); 3] = [
                ("enforce", |rule| rule),
                ("shadow", Rule::shadow),
                ("soft", Rule::soft),
            ];
            rule = mode.choice(&modes)?(rule);
        }
        for percent in &self.notify_at.values {
            rule = rule.notify_at([percent.whole_percentage()?]);
        }
        if let Some(max_wait) = &self.max_wait {
            rule = rule.max_wait(max_wait.duration()?);
        }
        if let Some(tolerance) = &self.tolerance {
            rule = rule.tolerance(tolerance.percentage()?);
        }
        if let Some(table) = &self.ban {
            rule = rule.ban(ban(table)?);
        }
        if let Some(value) = &self.on_outage {
            rule = rule.on_outage(on_outage(value)?);
        }
        if let Some(headers) = &self.headers {
            headers.choice(&[("none", ())]).map_err(|_| {
                headers.error(format!(
                    "a rule's `headers` can only be \"none\"; set {:?} under [http]",
                    headers.text
                ))
            })?;
            rule = rule.without_headers();
        }
        Ok(rule)
    }
}

fn uid(sources: &List) -> Result<Uid, FileError> {
    let uids = sources.values.iter().map(|source| source.read(str::parse));
    let uids: Vec<Uid> = uids.collect::<Result<_, _>>()?;
    uids.into_iter().reduce(Uid::or).ok_or_else(|| {
        let message = "`uid` is empty; list a source, or leave it out to count by ip";
        FileError::new(sources.at, message)
    })
}

fn with_conditions(
    mut rule: Rule,
    effect: Effect,
    conditions: &Conditions,
    expanded: &Expanded,
) -> Result<Rule, FileError> {
    let conditions = match conditions {
        ValueOr::Table(conditions) => conditions,
        ValueOr::Value(value) => {
            let key = effect.key();
            return Err(value.error(format!(
                "`{key}` is a table; write it as {{ host = \"api.example\", caller = true }}"
            )));
        }
    };
    for (source, wanted) in conditions {
        let at = source.span().start;
        let source: Uid = source
            .get_ref()
            .parse()
            .map_err(|error| FileError::new(at, error))?;
        rule = match (effect, wanted) {
            (Effect::When, FlagOrList::Flag(true)) | (Effect::Unless, FlagOrList::Flag(false)) => {
                rule.when_present(source)
            }
            (_, FlagOrList::Flag(_)) => rule.unless_present(source),
            (Effect::When, FlagOrList::List(values)) => rule.when_one_of(source, values.texts()),
            (Effect::Unless, FlagOrList::List(values)) => {
                rule.unless_one_of(source, values.texts())
            }
        };
        if let (FlagOrList::List(list), Some(added)) = (wanted, rule.conditions.last_mut()) {
            added.is_secret = list.values.iter().any(|value| expanded.contains(&value.at));
        }
    }
    Ok(rule)
}

fn statuses(list: &List) -> Result<Vec<u16>, FileError> {
    let mut statuses = Vec::new();
    for value in &list.values {
        statuses.extend(value.statuses()?);
    }
    Ok(statuses)
}

fn ban(table: &Spanned<BanTable>) -> Result<Ban, FileError> {
    let BanTable { after, length } = table.get_ref();
    let Some(length) = length else {
        let message = "the ban has no length; add one, such as for = \"24h\"";
        return Err(FileError::new(table.span().start, message));
    };
    let ban = Ban::lasting(length.duration()?);
    let Some(after) = after else {
        return Ok(ban);
    };
    let (refusals, within) = after.read(parse_rate)?;
    Ok(ban.after(refusals.try_into().unwrap_or(u32::MAX), within))
}

fn with_tiers(
    mut rule: Rule,
    tiers: Tiers,
    own: &QuotaTable,
    algorithm: Algorithm,
) -> Result<Rule, FileError> {
    let tiers = match tiers {
        ValueOr::Table(tiers) => tiers,
        ValueOr::Value(value) => {
            let message = "`tiers` is a table; write it as { pro = \"1000/minute\" }";
            return Err(value.error(message));
        }
    };
    for (name, tier) in tiers {
        let (at, name) = (name.span().start, name.into_inner());
        let tier = match tier {
            ValueOr::Table(table) => table,
            ValueOr::Value(quota) => QuotaTable {
                quota: Some(quota),
                ..QuotaTable::default()
            },
        };
        rule = if tier.is_unlimited() {
            rule.unlimited_tier(name)
        } else {
            rule.tier(name, tier.read_tier(own, algorithm, at)?)
        };
    }
    Ok(rule)
}
