mod replace;
#[cfg(feature = "policy-file")]
mod watch;

use std::{
    borrow::Cow,
    fmt,
    ops::Deref,
    panic::Location,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use arc_swap::ArcSwap;
use ratelimit_redis::{
    Check, ConfigError, Decision, Error, Limit, Limiter,
    internal::{Publication, config_error, lock, or_panic},
};

use self::replace::History;
use crate::{Caller, Policy, compile::CompiledPolicy, rule::owned};

/// A limiter, and the policy in force on it.
///
/// The middleware makes its own gate. Make one yourself to handle a mistake in the policy as an
/// error, to replace the policy while the server runs, to give each scope [its own rules](Self::only), or
/// to check a rule where there is no request. Clones share one policy.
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
pub struct Gate(
    pub(crate) Arc<Shared>,
    /// The rules that [`only`](Self::only) has named.
    pub(crate) Option<Arc<[String]>>,
);

pub(crate) struct Shared {
    pub(crate) limiter: Limiter,
    pub(crate) policy: ArcSwap<ActivePolicy>,
    made_at: &'static Location<'static>,
    history: Mutex<History>,
}

/// A policy that has been put in force. A request keeps the one that it began under.
pub(crate) struct ActivePolicy {
    compiled: CompiledPolicy,
    /// The gate's, so that a request need not keep the gate too.
    pub(crate) limiter: Limiter,
    file: Option<PathBuf>,
    /// Keeps the rules in `status` while the policy is in force.
    _publication: Publication,
}

impl Deref for ActivePolicy {
    type Target = CompiledPolicy;

    #[inline]
    fn deref(&self) -> &CompiledPolicy {
        &self.compiled
    }
}

impl Gate {
    /// Puts a policy in force. An error names the rule, the value and the remedy. A setting that is
    /// valid but can never apply is logged as a warning.
    ///
    /// The gates of one limiter may share a rule's name, and so its counters, only if they give it
    /// the same quotas.
    #[track_caller]
    pub fn new(limiter: Limiter, policy: impl Into<Policy>) -> Result<Self, ConfigError> {
        let active = ActivePolicy {
            compiled: CompiledPolicy::new(&Default::default())?,
            limiter: limiter.clone(),
            file: None,
            _publication: Publication::default(),
        };
        let shared = Shared {
            limiter,
            policy: ArcSwap::from_pointee(active),
            made_at: Location::caller(),
            history: Mutex::default(),
        };
        let gate = Self(Arc::new(shared), None);
        gate.replace(policy)?;
        Ok(gate)
    }

    /// The same gate, for a layer that applies just these rules. They may be
    /// [`by_name`](crate::Rule::by_name). A later policy that lacks one of them is refused.
    ///
    /// ```
    /// # use ratelimit_http::{Gate, Limiter, Policy, Quota, Rule};
    /// let rules = [("register", 3), ("post", 60)].map(|(name, count)| Rule::new(name, Quota::per_hour(count)));
    /// let gate = Gate::new(Limiter::memory(), Policy::new(rules).trusted_hops(0))?;
    /// let (for_sign_up, for_posts) = (gate.only(["register"]), gate.only(["post"]));
    /// # Ok::<(), ratelimit_http::ConfigError>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the policy has no such rule, or its uid is [`Uid::app`](crate::Uid::app).
    #[track_caller]
    #[must_use]
    pub fn only(&self, rules: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let names: Arc<[String]> = owned(rules).collect();
        let mut history = lock(&self.0.history);
        let policy = self.0.policy.load();
        or_panic(names.iter().try_for_each(|name| check_scope(&policy, name)));
        history.scoped.extend(names.iter().cloned());
        Self(self.0.clone(), Some(names))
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
        let limit = rule.resolve(Some(caller)).map_err(Error::invalid)?;
        Ok(limit.map(Cow::into_owned))
    }

    /// The uid under which a rule counts a value that a handler found: the value itself, its folded
    /// form if the rule [ignores case](crate::Rule::ignore_case), or an address's group. Pass it to the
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

    /// Charges `uid` a rule's [cost](crate::Rule::cost), as in a job. A handler
    /// has `Admission::check`. It [spells the uid](Self::uid) as the rule does, and goes by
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

/// Fails unless a layer can apply the rule with this name.
fn check_scope(policy: &CompiledPolicy, name: &str) -> Result<(), ConfigError> {
    match policy.rule(name) {
        Some(rule) if !rule.is_app => Ok(()),
        Some(_) => Err(config_error(format!(
            "a layer names the rule {name:?}, whose uid only a handler knows; check it there, or give it another uid"
        ))),
        None => Err(config_error(format!(
            "a layer names the rule {name:?}, which the policy lacks; add it, or correct the name in `Gate::only`"
        ))),
    }
}

pub(crate) fn no_such_rule(name: &str) -> Error {
    Error::invalid(format_args!("the policy has no rule named {name:?}"))
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("limiter", self.limiter())
            .field("rules", &self.0.policy.load().rules.len())
            .finish()
    }
}
