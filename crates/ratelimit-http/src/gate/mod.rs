#[cfg(feature = "policy-file")]
mod applied;
#[cfg(feature = "policy-file")]
mod watch;

use std::{borrow::Cow, fmt, sync::Arc};

use arc_swap::ArcSwap;
use ratelimit_redis::{
    Check, ConfigError, Decision, Error, Limit, Limiter,
    internal::{has_threshold_hook, invalid},
};

use crate::{
    Caller, Policy,
    compile::{CompiledPolicy, warnings},
    published,
};

#[cfg(feature = "policy-file")]
use self::applied::AppliedFiles;

/// A limiter, and the policy in force on it.
///
/// The middleware makes its own gate. Make one yourself to handle a mistake in the policy as an
/// error, to replace the policy while the server runs, or to check a rule from a handler. Clones
/// share one policy.
///
/// ```
/// # use ratelimit_http::{Gate, Limiter, Quota, Rule, Uid};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let codes = |count| [Rule::new("sms", Quota::per_hour(count)).per(Uid::app())];
/// let gate = Gate::new(Limiter::memory(), codes(1))?;
/// assert!(gate.check("sms", "+15550100").await?.is_allowed());
/// assert!(!gate.check("sms", "+15550100").await?.is_allowed());
///
/// gate.replace(codes(2))?;
/// assert!(gate.check("sms", "+15550100").await?.is_allowed());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Gate(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) limiter: Limiter,
    pub(crate) policy: ArcSwap<CompiledPolicy>,
    pub(crate) applied: AppliedFiles,
}

/// Without policy files, a policy has no settings for the limiter.
#[cfg(not(feature = "policy-file"))]
#[derive(Default)]
pub(crate) struct AppliedFiles {}

#[cfg(not(feature = "policy-file"))]
impl AppliedFiles {
    fn put<T>(&self, policy: Policy, _: &Limiter, install: impl FnOnce(&Policy) -> T) -> T {
        install(&policy)
    }
}

impl Gate {
    /// Puts a policy in force. An error names the rule, the value and the remedy. A setting that is
    /// valid but can never apply is logged as a warning.
    pub fn new(limiter: Limiter, policy: impl Into<Policy>) -> Result<Self, ConfigError> {
        let applied = AppliedFiles::default();
        let policy = applied.put(policy.into(), &limiter, |policy| compile(policy, &limiter))?;
        Ok(Self(Arc::new(Shared {
            limiter,
            policy: ArcSwap::from_pointee(policy),
            applied,
        })))
    }

    /// Puts another policy in force, all at once. A rule that keeps its name and its algorithm
    /// keeps its usage, and requests in flight finish under the old policy. On an error the old
    /// policy stays.
    pub fn replace(&self, policy: impl Into<Policy>) -> Result<(), ConfigError> {
        self.0.applied.put(policy.into(), self.limiter(), |policy| {
            self.0
                .policy
                .store(Arc::new(compile(policy, self.limiter())?));
            Ok(())
        })
    }

    /// The limiter that keeps the counters.
    pub fn limiter(&self) -> &Limiter {
        &self.0.limiter
    }

    /// A rule's limit, with the rule's own quota and not a tier's. Pass it to the
    /// [limiter](Self::limiter) to peek at, reset, grant or ban a uid.
    pub fn limit(&self, rule: &str) -> Option<Limit> {
        Some(self.0.policy.load().rule(rule)?.limit.clone())
    }

    /// A rule's limit for a caller: with the caller's own quota, or else its tier's, or else the
    /// rule's. An unlimited tier has none. A name that the policy lacks is an error.
    ///
    /// ```
    /// # use ratelimit_http::{Caller, Gate, Limiter, Quota, Rule, Uid};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sms = Rule::new("sms", Quota::per_hour(1)).per(Uid::app());
    /// let gate = Gate::new(Limiter::memory(), [sms.tier("pro", Quota::per_hour(10))])?;
    /// let caller = Caller::new("ada").tier("pro");
    /// if let Some(limit) = gate.limit_for("sms", &caller)? {
    ///     let decision = gate.limiter().check(&limit, caller.id()).await?;
    ///     assert_eq!(decision.remaining(), Some(9));
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn limit_for(&self, rule: &str, caller: &Caller) -> Result<Option<Limit>, Error> {
        let policy = self.0.policy.load();
        let rule = policy.rule(rule).ok_or_else(|| no_such_rule(rule))?;
        policy.check_own_quotas(caller);
        let limit = rule.resolve(Some(caller)).map_err(invalid)?;
        Ok(limit.map(Cow::into_owned))
    }

    /// The uid under which a rule counts a value that a handler found: the value itself, or its
    /// folded form if the rule [ignores case](crate::Rule::ignore_case). Pass it to the
    /// [limiter](Self::limiter), which takes a uid as it is. A name that the policy lacks is an
    /// error.
    ///
    /// ```
    /// # use ratelimit_http::{Gate, Limiter, Quota, Rule, Uid};
    /// let account = Rule::new("account", Quota::per_hour(3)).per(Uid::app());
    /// let gate = Gate::new(Limiter::memory(), [account.ignore_case()])?;
    /// assert_eq!(gate.uid("account", " Ada")?, b"ada");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn uid(&self, rule: &str, value: impl AsRef<[u8]>) -> Result<Vec<u8>, Error> {
        let policy = self.0.policy.load();
        let rule = policy.rule(rule).ok_or_else(|| no_such_rule(rule))?;
        Ok(rule.uid.supplied(value.as_ref()).into_vec())
    }

    /// Charges `uid` a rule's [cost](crate::Rule::cost), as for a rule with
    /// [`Uid::app`](crate::Uid::app). It [spells the uid](Self::uid) as the rule does, and goes by
    /// the rule's own quota; for a tier's, see [`limit_for`](Self::limit_for). A name that the
    /// policy lacks is an error.
    pub async fn check(&self, rule: &str, uid: impl AsRef<[u8]>) -> Result<Decision, Error> {
        let (limit, uid, cost) = {
            let policy = self.0.policy.load();
            let rule = policy.rule(rule).ok_or_else(|| no_such_rule(rule))?;
            let uid = rule.uid.supplied(uid.as_ref());
            (rule.limit.clone(), uid, rule.costs.fixed())
        };
        let check = Check::new(&limit, &uid).cost(cost);
        self.limiter().check_all([check]).await
    }
}

fn compile(policy: &Policy, limiter: &Limiter) -> Result<CompiledPolicy, ConfigError> {
    let mut compiled = CompiledPolicy::new(policy)?;
    compiled.publication = published::publish(policy, limiter);
    for warning in warnings(policy, &compiled) {
        let rule = warning.rule.map(|index| &*policy.rules[index].name);
        tracing::warn!(target: "ratelimit_redis", rule, "{}", warning.message);
    }
    let notifying = policy
        .rules
        .iter()
        .find(|rule| !rule.options.notify_at.is_empty());
    if let Some(rule) = notifying.filter(|_| !has_threshold_hook(limiter)) {
        tracing::warn!(
            target: "ratelimit_redis",
            rule = &*rule.name,
            "a rule has `notify_at` but the limiter has no hook, so this process reports no threshold; set `LimiterBuilder::on_threshold`"
        );
    }
    Ok(compiled)
}

pub(crate) fn no_such_rule(name: &str) -> Error {
    invalid(format_args!("the policy has no rule named {name:?}"))
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("limiter", self.limiter())
            .field("rules", &self.0.policy.load().rules.len())
            .finish()
    }
}
