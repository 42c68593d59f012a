use std::{fmt, pin::Pin};

use super::Named;
use crate::{AdmissionInfo, RejectionInfo, charges::LayerCharges};

/// A handler's check of one or more rules, from `Admission::check`. Await it.
///
/// Either every rule is charged, or none. The charges then count as the middleware's do: they are in
/// the response's headers and in [`usages`](AdmissionInfo::usages), you can
/// [settle](AdmissionInfo::settle) them, and their slots last until the response ends.
#[must_use = "a check does nothing until it is awaited"]
pub struct RuleCheck<'a, E> {
    admission: &'a AdmissionInfo,
    /// There is at least one.
    named: Vec<Named<'a>>,
    reject: Box<dyn FnOnce(RejectionInfo) -> E + Send + 'a>,
}

impl<'a, E> RuleCheck<'a, E> {
    #[doc(hidden)]
    pub fn new(
        admission: &'a AdmissionInfo,
        rule: &'a str,
        reject: impl FnOnce(RejectionInfo) -> E + Send + 'a,
    ) -> Self {
        Self {
            admission,
            named: vec![Named::new(rule)],
            reject: Box::new(reject),
        }
    }

    /// Sets the cost for the rule that was named last, in place of the rule's own.
    pub fn cost(mut self, cost: u64) -> Self {
        self.last().cost = Some(cost);
        self
    }

    /// Sets the uid for the rule that was named last, in place of the one that the rule finds in the
    /// request. An empty one is a 400.
    pub fn uid(mut self, uid: impl AsRef<[u8]>) -> Self {
        self.last().uid = Some(uid.as_ref().into());
        self
    }

    /// Adds another rule of the same policy, up to 10,000 in all.
    pub fn and(mut self, rule: &'a str) -> Self {
        self.named.push(Named::new(rule));
        self
    }

    fn last(&mut self) -> &mut Named<'a> {
        self.named.last_mut().expect("a check names a rule")
    }
}

impl<'a, E: 'a> IntoFuture for RuleCheck<'a, E> {
    type Output = Result<(), E>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + 'a>>;

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            let (rule, innermost) = (self.last().rule, &*self.admission.0);
            let has_rule = |layer: &&LayerCharges| layer.rules.policy.rule(rule).is_some();
            let layer = innermost.layers().find(has_rule).unwrap_or(innermost);
            let checked = check(layer, &self.named).await;
            checked.map_err(|rejection| (self.reject)(rejection.under(&layer.rules.policy)))
        })
    }
}

async fn check(layer: &LayerCharges, named: &[Named<'_>]) -> Result<(), RejectionInfo> {
    let mut record = layer.rules.record(named)?;
    let decision = record.check(&layer.rules.policy.limiter).await?;
    let receipt = decision.into_result()?;
    if !receipt.usages().is_empty() {
        layer.add(receipt);
    }
    Ok(())
}

// A uid may be a secret.
impl<E> fmt::Debug for RuleCheck<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules = Vec::from_iter(self.named.iter().map(|named| named.rule));
        f.debug_tuple("RuleCheck").field(&rules).finish()
    }
}
