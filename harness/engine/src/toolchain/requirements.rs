//! What a workload requires of a toolchain besides C and C++.

use std::path::Path;

use perfbisect_core::compiler::FileType;
use perfbisect_core::config;
use perfbisect_core::model::{BuildSteps, Origin, Workload};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ToolchainRequirements {
    /// If true, clang gets a CUDA toolkit.
    pub cuda: bool,
    /// conda-forge packages.
    pub packages: Vec<String>,
}

impl ToolchainRequirements {
    /// A build command is assumed to use CUDA if the command or a package mentions it, or the
    /// project has `.cu` files.
    pub(crate) fn from_workload(workload: &Workload) -> ToolchainRequirements {
        let mentions_cuda = |text: &str| {
            ["cuda", "nvcc"]
                .iter()
                .any(|keyword| text.to_lowercase().contains(keyword))
        };
        let cuda = match &workload.build {
            BuildSteps::Sources(_) => config::is_cuda(workload),
            BuildSteps::Command(command) => {
                mentions_cuda(command) || contains_cuda_files(&workload.origin)
            }
        };
        ToolchainRequirements {
            cuda: cuda || workload.packages.iter().any(|name| mentions_cuda(name)),
            packages: workload.packages.clone(),
        }
    }
}

fn contains_cuda_files(origin: &Origin) -> bool {
    let directory = match origin {
        Origin::Directory(directory) | Origin::Loose(directory) => directory.as_path(),
        Origin::Git { url, .. } => Path::new(url),
    };
    // Ignored directories are skipped: CMake leaves probe sources for every language in a build
    // directory.
    let files = ignore::WalkBuilder::new(directory)
        .max_depth(Some(5))
        .parents(false)
        .build()
        .take(50_000)
        .flatten();
    files
        .filter_map(|file| FileType::from_path(file.path()))
        .any(FileType::is_cuda_source)
}
