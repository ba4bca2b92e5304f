//! Content hashes.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

/// A BLAKE3 hash, written as hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn from_bytes(bytes: &[u8]) -> Digest {
        blake3::hash(bytes).into()
    }

    /// The digest of the JSON form of `value`. If serialization fails, as for a non-UTF-8 path, the
    /// digest is random, so that it never causes a cache hit.
    pub fn from_json(value: &impl Serialize) -> Digest {
        let create_random_bytes = |_| RandomState::new().hash_one(0).to_le_bytes().to_vec();
        Digest::from_bytes(&serde_json::to_vec(value).unwrap_or_else(create_random_bytes))
    }

    /// The first 16 hexadecimal digits, for file names.
    pub fn to_short_hex(&self) -> String {
        self.to_string()[..16].to_owned()
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Digest {
        Digest(*hash.as_bytes())
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> String {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = blake3::HexError;

    fn try_from(text: String) -> Result<Digest, Self::Error> {
        blake3::Hash::from_hex(text).map(Digest::from)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from_bytes(self.0).fmt(f)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_short_hex())
    }
}

/// Hashes a sequence of fields. Each is prefixed by its length, so `ab`, `c` and `a`, `bc` differ.
#[derive(Default, Clone)]
pub struct DigestBuilder(blake3::Hasher);

impl DigestBuilder {
    pub fn new() -> DigestBuilder {
        DigestBuilder::default()
    }

    pub fn add_bytes(&mut self, field: &[u8]) -> &mut DigestBuilder {
        self.0
            .update(&(field.len() as u64).to_le_bytes())
            .update(field);
        self
    }

    pub fn add_text(&mut self, field: &str) -> &mut DigestBuilder {
        self.add_bytes(field.as_bytes())
    }

    pub fn add_digest(&mut self, field: Digest) -> &mut DigestBuilder {
        self.add_bytes(&field.0)
    }

    pub fn finish(&self) -> Digest {
        self.0.finalize().into()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::Digest;

    #[test]
    fn paths_that_are_not_utf8_never_share_a_digest() {
        let digest = |name: &[u8]| {
            Digest::from_json(&std::path::Path::new(std::ffi::OsStr::from_bytes(name)))
        };
        assert_ne!(digest(b"caf\xe9"), digest(b"caf\xe8"));
    }
}
