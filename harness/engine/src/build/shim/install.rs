//! Populates the shim directory of a build.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use perfbisect_core::compiler::command_line::{self, ToolRole};
use perfbisect_core::model::Toolkit;
use perfbisect_system::Result;
use perfbisect_system::process::container;
use tempfile::TempPath;

use super::ShimPlan;
use super::plan::PLAN_FILE;

/// The entries of a toolkit's `bin` that builds use besides nvcc.
const TOOLKIT_BIN_ENTRIES: [&str; 8] = [
    "ptxas",
    "nvlink",
    "fatbinary",
    "cuobjdump",
    "nvdisasm",
    "bin2c",
    "nvprune",
    "crt",
];
const TOOLKIT_ROOT_ENTRIES: [&str; 4] = ["nvvm", "extras", "targets", "version.json"];

impl ShimPlan {
    /// Writes the plan, and a link to this binary for each compiler name on `search_path`.
    pub(crate) fn install_links(&self, search_path: &str) -> Result<()> {
        if let Some(alias) = &self.alias {
            fs_err::os::unix::fs::symlink(&self.directory, alias)?;
            self.alias_guard.set(TempPath::try_from_path(alias)?).ok();
        }
        let bin = self.get_bin_directory();
        fs_err::create_dir_all(&bin)?;
        fs_err::write(bin.join(PLAN_FILE), serde_json::to_vec(self)?)?;

        let mut names = command_line::list_tool_names();
        for directory in std::env::split_paths(search_path) {
            let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
            let file_names = entries.filter_map(|entry| entry.file_name().into_string().ok());
            names.extend(file_names.filter(|name| ToolRole::from_program_name(name).is_some()));
        }
        let binary = self.locate_binary()?;
        for name in names {
            symlink(&binary, bin.join(name))?;
        }
        if let Some(toolkit) = &self.get_toolchain().toolkit {
            self.link_toolkit(toolkit)?;
        }
        Ok(())
    }

    /// A path at which the build can execute the running version of perfbisect. A confined build
    /// may not follow `/proc/PID/exe` of this process.
    fn locate_binary(&self) -> Result<PathBuf> {
        if self.get_toolchain().image.is_some() {
            return Ok(container::LAUNCHER_PATH.into());
        }
        // Once an upgrade has replaced the binary, the kernel appends ` (deleted)` to this path.
        let path = std::env::current_exe()?;
        if path.is_file() {
            return Ok(path);
        }
        let copy = self.get_shim_directory().join("perfbisect");
        fs_err::copy("/proc/self/exe", &copy)?;
        Ok(copy)
    }

    fn link_toolkit(&self, toolkit: &Toolkit) -> Result<()> {
        // The paths of a container image do not exist on the host.
        let is_in_image = self.get_toolchain().image.is_some();
        let create_link = |original: &Path, link: PathBuf| -> Result<()> {
            if is_in_image || original.exists() {
                symlink(original, link)?;
            }
            Ok(())
        };
        let shim = self.get_shim_directory();
        for name in TOOLKIT_ROOT_ENTRIES {
            create_link(&toolkit.root.join(name), shim.join(name))?;
        }
        for name in TOOLKIT_BIN_ENTRIES {
            create_link(&toolkit.bin.join(name), shim.join("bin").join(name))?;
        }
        create_link(&toolkit.include, shim.join("include"))?;
        create_link(&toolkit.lib, shim.join("lib"))?;
        create_link(&toolkit.lib, shim.join("lib64"))
    }
}
