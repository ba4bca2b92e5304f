//! Secrets inside the files of a bundle. Packing overwrites them, and unpacking restores them from
//! the environment.

use std::path::{Path, PathBuf};

use perfbisect_system::{Error, Result, secrets};
use serde::{Deserialize, Serialize};

/// A larger file is streamed into the bundle unsearched.
const MAX_SEARCHED_BYTES: u64 = 1 << 30;
/// Overwrites a secret without moving the bytes after it.
const FILLER: u8 = b'X';

#[derive(Serialize, Deserialize)]
pub(super) struct SecretPatch {
    /// The file's path in the archive.
    pub path: PathBuf,
    offset: usize,
    length: usize,
    /// A reference in `bundle.json`, and the secret itself once that is resolved.
    pub value: String,
}

/// The patches of the file at `source`, which the archive names `path`.
pub(super) fn find_patches(source: &Path, path: &Path) -> Result<Vec<SecretPatch>> {
    if fs_err::metadata(source)?.len() > MAX_SEARCHED_BYTES {
        return Ok(Vec::new());
    }
    let references = secrets::find_references(&fs_err::read(source)?).into_iter();
    Ok(references
        .map(|(range, value)| SecretPatch {
            path: path.into(),
            offset: range.start,
            length: range.len(),
            value,
        })
        .collect())
}

/// The content of `source` without its secrets.
pub(super) fn read_overwritten(source: &Path, patches: &[&SecretPatch]) -> Result<Vec<u8>> {
    let mut content = fs_err::read(source)?;
    for patch in patches {
        get_patched_bytes(&mut content, patch)?.fill(FILLER);
    }
    Ok(content)
}

fn get_patched_bytes<'a>(content: &'a mut [u8], patch: &SecretPatch) -> Result<&'a mut [u8]> {
    let bytes = content.get_mut(patch.offset..patch.offset.saturating_add(patch.length));
    bytes.ok_or_else(|| {
        Error::input(format!(
            "{} has no offset {}",
            patch.path.display(),
            patch.offset
        ))
    })
}

/// Writes the resolved secrets back into the files that were unpacked into `directory`.
pub(super) fn apply_patches(directory: &Path, patches: &[SecretPatch]) -> Result<()> {
    // In reverse order, because a value in a text file may have a different length now.
    for patch in patches
        .iter()
        .rev()
        .filter(|patch| !secrets::contains_reference(&patch.value))
    {
        let path = fs_err::canonicalize(directory.join(&patch.path))?;
        if !path.starts_with(directory) {
            return Err(Error::input(
                "the bundle names a file outside its directory",
            ));
        }
        let mut content = fs_err::read(&path)?;
        get_patched_bytes(&mut content, patch)?;
        if patch.value.len() != patch.length && content.contains(&0) {
            let file_name = path.file_name().unwrap_or_default().display();
            let message = format!(
                "{file_name} was built with a secret that has another length in this environment"
            );
            return Err(Error::input(message)
                .hint("set its variable as it was when packing, or pack again"));
        }
        content.splice(
            patch.offset..patch.offset + patch.length,
            patch.value.bytes(),
        );
        fs_err::write(&path, content)?;
    }
    Ok(())
}
