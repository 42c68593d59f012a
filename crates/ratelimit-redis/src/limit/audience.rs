use crate::uid::digest::{Digest, Digester};

/// Whose quota a limit has: the rule's own, a tier's or one caller's. An override for all replaces the
/// quota of one audience.
#[derive(Debug, Clone, Copy)]
pub struct Audience(Option<Digest>);

impl Audience {
    /// No override for all reaches it.
    pub(crate) const ONE_CALLER: Self = Self(None);

    /// A tier, or with `None` everybody on the rule's own quota.
    pub fn of(tier: Option<&str>) -> Self {
        Self(Some(Self::digest(tier)))
    }

    pub(crate) fn digest(tier: Option<&str>) -> Digest {
        // No rule's name has a line feed, so this cannot cancel one out.
        let digest = |tier| Digester::for_names().digest(format!("\n{tier}").as_bytes());
        tier.map_or(Digest([0; 16]), digest)
    }

    /// Stands for this audience of the limit whose name has this digest.
    pub(crate) fn under(self, name: Digest) -> Option<Digest> {
        Some(self.0? ^ name)
    }
}

impl Default for Audience {
    fn default() -> Self {
        Self::of(None)
    }
}
