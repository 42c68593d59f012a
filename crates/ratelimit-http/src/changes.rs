//! What an operator can change on a gate while it runs, in the command's spellings.

use std::time::Duration;

use ratelimit_redis::{
    Change, Error, Limit, Quota, UidOrHandle,
    internal::{Operator, Setting, Subject, UidRef},
};

use crate::{Gate, client_ip::Trust, gate::no_such_rule};

impl Gate {
    /// Gives one uid another quota under a rule, on every process, for `duration` or for good with
    /// `None`. It beats the caller's own quota and the tier.
    ///
    /// Both are spelled as for the `ratelimit` command. The uid is `acme`, `192.0.2.1`, `SOURCE=VALUE`
    /// for a fallback source, `A+B` for two sources together, or `global`. The quota is `5000/day`,
    /// `100/minute, burst 20`, `unlimited` or `0`. It keeps the time zone and the start of the month
    /// of the quota that it replaces, unless it names its own.
    ///
    /// ```
    /// # use ratelimit_http::{Gate, Limiter, Quota, Rule, Uid};
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sms = Rule::new("sms", Quota::per_day(100)).per(Uid::app());
    /// let gate = Gate::new(Limiter::memory(), [sms])?;
    /// let week = Duration::from_secs(7 * 86_400);
    /// gate.set_override("sms", "acme", "5000/day", week).reason("a launch").await?;
    ///
    /// assert_eq!(gate.check("sms", "acme").await?.remaining(), Some(4_999));
    /// # Ok(()) }
    /// ```
    pub fn set_override(
        &self,
        rule: &str,
        uid: impl UidOrHandle,
        quota: &str,
        duration: impl Into<Option<Duration>>,
    ) -> Change {
        let setting = Setting::Text(quota.into(), duration.into());
        self.operator()
            .change(self.subject(rule, uid.as_uid()), setting)
    }

    /// Ends a uid's [override](Self::set_override). If the rule is gone, give the uid's handle.
    pub fn clear_override(&self, rule: &str, uid: impl UidOrHandle) -> Change {
        let subject = match uid.as_uid() {
            handle @ UidRef::Handle(_) => {
                any_limit(rule).and_then(|limit| self.operator().uid(&limit, handle))
            }
            uid => self.subject(rule, uid),
        };
        self.operator().change(subject, Setting::Nothing)
    }

    /// Changes a rule's quota for everybody who has it, on every process and with no deploy, for
    /// `duration` or for good with `None`. With a `tier`, it changes that tier's instead.
    ///
    /// The quota is spelled as for [one uid](Self::set_override), whose override beats this one. So
    /// does a [caller's own quota](crate::Caller::quota).
    ///
    /// ```
    /// # use ratelimit_http::{Gate, Limiter, Quota, Rule, Uid};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sms = Rule::new("sms", Quota::per_day(100)).per(Uid::app());
    /// let gate = Gate::new(Limiter::memory(), [sms])?;
    /// gate.set_override_for_all("sms", None, "10/day", None).await?;
    ///
    /// assert_eq!(gate.check("sms", "anyone").await?.remaining(), Some(9));
    /// # Ok(()) }
    /// ```
    pub fn set_override_for_all(
        &self,
        rule: &str,
        tier: Option<&str>,
        quota: &str,
        duration: impl Into<Option<Duration>>,
    ) -> Change {
        let policy = self.0.policy.load();
        let subject = policy
            .rule(rule)
            .ok_or_else(|| no_such_rule(rule))
            .and_then(|own| {
                let limit = tier.map_or(Some(&own.limit), |tier| Some(&own.tier(tier)?.limit));
                let unknown = || {
                    Error::invalid(format_args!(
                        "{rule:?} has no tier {:?}; give one that it lists, or none",
                        tier.unwrap_or_default()
                    ))
                };
                Ok(Subject::all(limit.ok_or_else(unknown)?, tier))
            });
        self.operator()
            .change(subject, Setting::Text(quota.into(), duration.into()))
    }

    /// Ends an [override for all](Self::set_override_for_all), even if its rule or tier is gone.
    pub fn clear_override_for_all(&self, rule: &str, tier: Option<&str>) -> Change {
        let subject = any_limit(rule).map(|limit| Subject::all(&limit, tier));
        self.operator().change(subject, Setting::Nothing)
    }

    /// Refuses every request whose [`Caller`](crate::Caller) has this id with 403, on every route that
    /// the policy does not except, for `duration` or for good with `None`.
    ///
    /// Redis holds only the id's handle, unless a rule by the caller
    /// [reveals uids](crate::Rule::reveal_uids).
    pub fn block_caller(
        &self,
        id: impl UidOrHandle,
        duration: impl Into<Option<Duration>>,
    ) -> Change {
        self.operator()
            .change(self.caller(id.as_uid()), Setting::Block(duration.into()))
    }

    /// Ends a caller's [block](Self::block_caller).
    pub fn unblock_caller(&self, id: impl UidOrHandle) -> Change {
        self.operator()
            .change(self.caller(id.as_uid()), Setting::Nothing)
    }

    /// Refuses an address, or a range such as `203.0.113.0/24`, with 403 on every route that the
    /// policy does not except, for `duration` or for good with `None`.
    pub fn block(&self, range: &str, duration: impl Into<Option<Duration>>) -> Change {
        let subject = match self.0.policy.load().proxies.trust {
            Trust::Unknown => Err(Error::invalid(
                "the policy cannot tell a client's address, so a block would stop nobody; set its trusted_hops or trusted_proxies",
            )),
            _ => Subject::range(range),
        };
        self.operator()
            .change(subject, Setting::Block(duration.into()))
    }

    /// Ends the [block](Self::block) of exactly this range.
    pub fn unblock(&self, range: &str) -> Change {
        self.operator()
            .change(Subject::range(range), Setting::Nothing)
    }

    fn operator(&self) -> Operator<'_> {
        Operator(self.limiter())
    }

    fn caller(&self, id: UidRef<'_>) -> Result<Subject, Error> {
        let is_revealed = self.0.policy.load().reveals_callers;
        self.operator().caller(id, is_revealed)
    }

    fn subject(&self, name: &str, uid: UidRef<'_>) -> Result<Subject, Error> {
        let policy = self.0.policy.load();
        let rule = policy.rule(name).ok_or_else(|| no_such_rule(name))?;
        let UidRef::Bytes(text) = uid else {
            return self.operator().uid(&rule.limit, uid);
        };
        let text = str::from_utf8(text)
            .map_err(|_| Error::invalid("the uid is not text; give its handle"))?;
        let named = rule.uid.parse(name, Some(text)).map_err(Error::invalid)?;
        self.operator().uid(&rule.limit, named.uid.as_uid())
    }
}

/// An override outlives its rule, and only the name is needed to end it.
fn any_limit(rule: &str) -> Result<Limit, Error> {
    Limit::try_new(rule, Quota::per_day(0)).map_err(Error::invalid)
}
