//! Reads a pinned certificate. rustls does not read X.509 version 1, which `openssl req -x509`
//! makes on macOS.

use std::{ops::RangeInclusive, time::Duration};

use der::{
    Decode, Encode, Tag, Tagged,
    asn1::{AnyRef, GeneralizedTime, UtcTime},
};
use tokio_rustls::rustls::{
    CertificateError,
    pki_types::{SubjectPublicKeyInfoDer, UnixTime},
};

pub(super) struct Pinned {
    /// Since the Unix epoch.
    validity: RangeInclusive<Duration>,
    pub(super) key: SubjectPublicKeyInfoDer<'static>,
}

impl Pinned {
    pub(super) fn read(certificate: &[u8]) -> Result<Self, CertificateError> {
        Self::decode(certificate).ok_or(CertificateError::BadEncoding)
    }

    pub(super) fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        match Duration::from_secs(now.as_secs()) {
            now if now < *self.validity.start() => Err(CertificateError::NotValidYet),
            now if now > *self.validity.end() => Err(CertificateError::Expired),
            _ => Ok(()),
        }
    }

    /// The layout is in RFC 5280, section 4.1.
    fn decode(certificate: &[u8]) -> Option<Self> {
        let parts = Vec::<AnyRef<'_>>::from_der(certificate).ok()?;
        let fields: Vec<AnyRef<'_>> = parts.first()?.decode_as().ok()?;
        // The version, if there is one, and the serial number come before these.
        let mut sequences = fields.iter().filter(|field| field.tag() == Tag::Sequence);
        let [_algorithm, _issuer, validity, _subject, key] = [(); 5].map(|()| sequences.next());
        let times: Vec<AnyRef<'_>> = validity?.decode_as().ok()?;
        let [start, end] = times.try_into().ok()?;
        Some(Self {
            validity: time(start)?..=time(end)?,
            key: key?.to_der().ok()?.into(),
        })
    }
}

fn time(field: AnyRef<'_>) -> Option<Duration> {
    match field.tag() {
        Tag::UtcTime => field
            .decode_as()
            .map(|time: UtcTime| time.to_unix_duration()),
        _ => field
            .decode_as()
            .map(|time: GeneralizedTime| time.to_unix_duration()),
    }
    .ok()
}
