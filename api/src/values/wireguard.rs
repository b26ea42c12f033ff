//! WireGuard keys, written as `wg` writes them.

use std::{fmt, str::FromStr};

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use x25519_dalek::StaticSecret;

use crate::{Invalid, Secret};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The text is left out of the error: it may be a private key.
fn decode(text: &str) -> Result<[u8; 32], Invalid> {
    let wrong = |what: String| Invalid::new(format!("{what}; a WireGuard key is 32 bytes in base64"));
    let bytes = BASE64.decode(text.trim()).map_err(|_| wrong("is not base64".into()))?;
    bytes.as_slice().try_into().map_err(|_| wrong(format!("holds {} bytes", bytes.len())))
}

/// A public key that can take part in a handshake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    /// The raw key.
    pub fn to_bytes(self) -> [u8; 32] {
        self.0
    }
}

impl FromStr for PublicKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = decode(text)?;
        // Clamping makes every scalar a multiple of the cofactor, so any one sends exactly the
        // low-order points to zero.
        if StaticSecret::from([1; 32]).diffie_hellman(&bytes.into()).was_contributory() {
            Ok(Self(bytes))
        } else {
            Err(Invalid::new(
                "is a low-order point, which no private key has; make one with `wg genkey | wg pubkey`",
            ))
        }
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64.encode(self.0))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({self})")
    }
}

crate::serde_as_text!(PublicKey);

/// A private key. `Debug` hides it, and it has no `Display`.
#[derive(Clone)]
pub struct PrivateKey(StaticSecret);

impl PrivateKey {
    /// A new random key.
    pub fn generate() -> Self {
        Self(rand::random::<[u8; 32]>().into())
    }

    /// The half to give to the peer.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(x25519_dalek::PublicKey::from(&self.0).to_bytes())
    }

    /// The raw key.
    pub fn to_bytes(&self) -> [u8; 32] {
        self.0.to_bytes()
    }

    /// The key in base64, which [`FromStr`] reads back.
    pub fn to_secret(&self) -> Secret {
        BASE64.encode(self.0.as_bytes()).into()
    }
}

impl FromStr for PrivateKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Self(decode(text)?.into()))
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateKey(…)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_survive_being_written_down() {
        let private = PrivateKey::generate();
        let public = private.public_key();
        assert_eq!(private.to_secret().expose().parse::<PrivateKey>().unwrap().public_key(), public);
        assert_eq!(format!("{public}\n").parse(), Ok(public));
        assert_eq!(public.to_string().trim_end_matches('=').parse(), Ok(public));
    }

    #[test]
    fn low_order_points_are_refused_in_every_encoding() {
        let points = [
            "0000000000000000000000000000000000000000000000000000000000000000",
            "0100000000000000000000000000000000000000000000000000000000000000",
            "e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800",
            "5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157",
            "ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
            "edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
            "eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
        ];
        for point in points {
            for unused_bit in [0, 0x80] {
                let mut bytes = hex::decode(point).unwrap();
                bytes[31] |= unused_bit;
                let error = BASE64.encode(bytes).parse::<PublicKey>().unwrap_err();
                assert!(error.to_string().contains("low-order"), "{point}: {error}");
            }
        }
    }

    #[test]
    fn a_key_of_the_wrong_size_says_its_size() {
        assert!("AAAA".parse::<PublicKey>().unwrap_err().to_string().contains("holds 3 bytes"));
    }
}
