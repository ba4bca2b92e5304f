//! Adds the links that make a conda prefix look like a standard installation to builds.

use std::path::Path;

use perfbisect_system::Result;
use perfbisect_system::files::list_file_names;

use super::{CUDA_TARGET, TRIPLE};

pub(super) fn add_standard_links(root: &Path) -> Result<()> {
    let bin = root.join("bin");
    create_link(&bin.join("clang++"), &bin.join("clang"))?;
    // Only LLVM's archiver can index objects that contain LLVM bitcode.
    for tool in ["ar", "ranlib", "nm"]
        .into_iter()
        .filter(|_| bin.join("llvm-ar").exists())
    {
        fs_err::remove_file(bin.join(tool)).ok();
        create_link(&bin.join(tool), &bin.join(format!("llvm-{tool}")))?;
    }
    for name in list_file_names(&bin) {
        if let Some(unprefixed) = name
            .strip_prefix(&format!("{TRIPLE}-"))
            .filter(|name| !name.ends_with(".cfg"))
        {
            create_link(&bin.join(unprefixed), &bin.join(&name))?;
        }
    }
    let gcc = root.join("libexec/gcc").join(TRIPLE);
    for version in list_file_names(&gcc) {
        create_link(
            &root.join("lib/bfd-plugins/liblto_plugin.so"),
            &gcc.join(version).join("liblto_plugin.so"),
        )?;
    }
    // Some builds of clang search for these headers only in the standard locations.
    for version in list_file_names(&root.join("lib/clang")) {
        create_link(
            &root.join("lib/clang").join(version).join("include/omp.h"),
            &root.join("include/omp.h"),
        )?;
    }
    let gcc = root.join("lib/gcc").join(TRIPLE);
    for version in list_file_names(&gcc)
        .iter()
        .filter(|_| bin.join("clang").exists())
    {
        create_link(
            &root.join(TRIPLE).join("include/c++").join(version),
            &gcc.join(version).join("include/c++"),
        )?;
    }
    // CMake treats the target directory as the toolkit's root; clang and makefiles use the parent
    // of `bin`.
    let target = root.join(CUDA_TARGET);
    if bin.join("nvcc").exists() {
        create_link(&root.join("lib64"), &target.join("lib"))?;
        create_link(&target.join("lib64"), &target.join("lib"))?;
        create_link(&target.join("nvvm"), &root.join("nvvm"))?;
        link_entries(&root.join("include"), &target.join("include"))?;
        link_entries(&target.join("bin"), &bin)?;
    }
    Ok(())
}

/// Links `name` to `original`, if that exists and `name` does not.
fn create_link(name: &Path, original: &Path) -> Result<()> {
    if original.exists() && name.symlink_metadata().is_err() {
        name.parent().map(fs_err::create_dir_all).transpose()?;
        fs_err::os::unix::fs::symlink(original, name)?;
    }
    Ok(())
}

fn link_entries(directory: &Path, originals: &Path) -> Result<()> {
    list_file_names(originals)
        .iter()
        .try_for_each(|name| create_link(&directory.join(name), &originals.join(name)))
}
