//! Brings the values that a rule counts as one client to one spelling.

use std::{
    io::{Cursor, Write},
    net::IpAddr,
};

use ipnet::IpNet;
use unicase::UniCase;
use unicode_normalization::UnicodeNormalization;

use super::{Source, UidBytes};

/// A rule's settings for the values of its uid.
#[derive(Clone, Copy)]
pub(crate) struct UidFormat {
    pub(crate) ipv4_prefix: u8,
    pub(crate) ipv6_prefix: u8,
    pub(crate) ignore_case: bool,
}

impl UidFormat {
    /// `192.0.2.1`, or the address's group: `192.0.2.0/24`, `2001:db8::/56`.
    pub(crate) fn address(self, ip: IpAddr) -> UidBytes {
        let prefix = match ip {
            IpAddr::V4(ip) if self.ipv4_prefix == 32 => {
                let mut value = UidBytes::new();
                for octet in ip.octets() {
                    value.extend_from_slice(itoa::Buffer::new().format(octet).as_bytes());
                    value.push(b'.');
                }
                value.pop();
                return value;
            }
            IpAddr::V4(_) => self.ipv4_prefix,
            // Each address under NAT64's local-use prefix is one IPv4 client, wherever in it that lies.
            IpAddr::V6(ip) if matches!(ip.segments(), [0x64, 0xff9b, 1, ..]) => 128,
            IpAddr::V6(_) => self.ipv6_prefix,
        };
        let mut text = Cursor::new([0; 64]);
        // The longest group has 43 bytes, so this cannot fail.
        _ = write!(text, "{}", IpNet::new_assert(ip, prefix).trunc());
        UidBytes::from_slice(&text.get_ref()[..text.position() as usize])
    }

    pub(super) fn text(self, source: &Source, value: UidBytes) -> UidBytes {
        // The server spells the sources that are always present, so they have one case.
        if self.ignore_case && !source.is_always_present() {
            fold_case(&value)
        } else {
            value
        }
    }
}

/// Trims, normalises and case-folds. Bytes that are not UTF-8 are treated as ASCII.
pub(crate) fn fold_case(value: &[u8]) -> UidBytes {
    let ascii = match str::from_utf8(value) {
        Ok(text) if text.is_ascii() => text.trim().as_bytes(),
        Ok(text) => {
            // Unicode's compatibility caseless match (D146), composed again to keep it readable.
            let fold = |text: String| UniCase::unicode(text).to_folded_case();
            let folded = fold(fold(text.nfd().collect()).nfkd().collect());
            let composed: String = folded.nfkc().collect();
            return UidBytes::from_slice(composed.trim().as_bytes());
        }
        Err(_) => value.trim_ascii(),
    };
    ascii.iter().map(u8::to_ascii_lowercase).collect()
}

/// Whether a rule takes two names for one tier.
pub fn is_same_tier(one: &str, other: &str) -> bool {
    fold_case(one.as_bytes()) == fold_case(other.as_bytes())
}
