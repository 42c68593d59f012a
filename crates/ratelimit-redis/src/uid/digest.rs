//! The 128 bits that stand for a uid everywhere past the public API.

use std::ops::BitXor;

use siphasher::sip128::SipHasher24;

/// Bytes, as an integer of this width would pad every struct that holds one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Digest(pub(crate) [u8; 16]);

impl std::hash::Hash for Digest {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_le_bytes(self.0));
    }
}

impl BitXor for Digest {
    type Output = Self;

    fn bitxor(self, other: Self) -> Self {
        Self((u128::from_le_bytes(self.0) ^ u128::from_le_bytes(other.0)).to_le_bytes())
    }
}

/// SipHash-2-4 with 128 bits of output. Stored keys depend on it, so it can never change.
#[derive(Clone, Copy)]
pub(crate) struct Digester(SipHasher24);

impl Digester {
    /// The key is all zeros, or else the digest of `secret` under that key.
    pub(crate) fn for_uids(secret: Option<&[u8]>) -> Self {
        let open = Self(SipHasher24::new_with_key(&[0; 16]));
        secret.map_or(open, |secret| {
            Self(SipHasher24::new_with_key(&open.digest(secret).0))
        })
    }

    /// Has a key of its own, so that a name and a uid of the same text do not cancel out.
    pub(crate) fn for_names() -> Self {
        Self(SipHasher24::new_with_key(&[1; 16]))
    }

    #[inline]
    pub(crate) fn digest(&self, bytes: &[u8]) -> Digest {
        Digest(u128::from(self.0.hash(bytes)).to_le_bytes())
    }
}
