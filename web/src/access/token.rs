//! The dashboard's token, and the signatures that are derived from it.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use perfbisect_engine::toolchain;
use perfbisect_system::{Context, Error, Result};

const MIN_TOKEN_CHARS: usize = 16;

/// A key derived from the token. The token itself is not kept, so it cannot reach a page or a log.
pub struct AccessToken([u8; 32]);

impl AccessToken {
    pub fn new(text: &str) -> Result<AccessToken> {
        if text.trim().len() < MIN_TOKEN_CHARS || !text.trim().chars().all(|c| c.is_ascii_graphic())
        {
            let error = Error::input(format!(
                "the token must have at least {MIN_TOKEN_CHARS} ASCII characters, and no spaces"
            ));
            return Err(error.hint("`openssl rand -hex 16` generates one"));
        }
        Ok(AccessToken::derive_from(text))
    }

    pub(super) fn derive_from(text: &str) -> AccessToken {
        AccessToken(blake3::derive_key(
            "perfbisect dashboard token",
            text.trim().as_bytes(),
        ))
    }

    /// Reads the token at `path`. Creates it on first use, readable only by this user.
    pub fn load_or_create(path: &Path) -> Result<String> {
        if !path.exists() {
            let temporary_path = path.with_extension(std::process::id().to_string());
            let mut options = std::fs::File::options();
            let mut file = options
                .write(true)
                .create(true)
                .mode(0o600)
                .open(&temporary_path)
                .context(path.display())?;
            writeln!(file, "{:032x}", rand::random::<u128>())?;
            std::fs::rename(temporary_path, path)?;
        }
        Ok(toolchain::read_config(path)?.trim().into())
    }

    pub(super) fn sign_message(&self, message: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.0, message.as_bytes())
    }

    /// Hashes compare in constant time.
    pub(super) fn verify_signature(&self, message: &str, signature: &str) -> bool {
        blake3::Hash::from_hex(signature)
            .is_ok_and(|signature| signature == self.sign_message(message))
    }
}
