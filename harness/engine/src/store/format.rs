//! The format version of the files that move between stores: exports and bundles.

use perfbisect_system::{Context, Error, Result};
use serde::Deserialize;

/// Fails unless `json` is an object whose `format` is at most `max_format`.
pub(crate) fn check_format(json: &[u8], max_format: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = serde_json::from_slice(json).bad_input()?;
    if format > max_format {
        let message = format!(
            "a newer perfbisect wrote it, in format {format}; this one reads up to {max_format}"
        );
        return Err(Error::input(message).hint("upgrade perfbisect"));
    }
    Ok(())
}
