use ratelimit_core::{Quota, Verdict};
use serde::{Serialize, Serializer, ser::SerializeStruct};

use crate::Usage;

/// What a client may be shown:
///
/// ```json
/// {"name": "api", "quota": "100/1m", "limit": 100, "used": 60, "overage": 0, "remaining": 40, "reset": 1}
/// ```
///
/// `limit` is the quota's capacity, and `reset` is [`reset_after`](Usage::reset_after) in seconds,
/// rounded up. As in the headers, a banned uid has nothing remaining until its ban ends. In an
/// outage the counts and `reset` are null. So they are for an [unlimited](Usage::is_unlimited) uid,
/// whose `quota` is `"unlimited"` and whose `limit` is null.
impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (remaining, reset) = match self.verdict() {
            _ if self.is_degraded() || self.is_unlimited() => (None, None),
            Verdict::Banned { wait } => (Some(0), Some(wait)),
            _ => (Some(self.remaining()), self.reset_after()),
        };
        let reset = reset.map(|wait| wait.as_secs() + u64::from(wait.subsec_nanos() > 0));
        let quota = (!self.is_unlimited()).then(|| self.limit().quota());
        let text = quota.map_or("unlimited".into(), Quota::to_string);
        let mut fields = serializer.serialize_struct("Usage", 7)?;
        fields.serialize_field("name", self.limit().name())?;
        fields.serialize_field("quota", &text)?;
        fields.serialize_field("limit", &quota.map(Quota::capacity))?;
        fields.serialize_field("used", &self.used())?;
        fields.serialize_field("overage", &self.overage())?;
        fields.serialize_field("remaining", &remaining)?;
        fields.serialize_field("reset", &reset)?;
        fields.end()
    }
}
