//! Reports the download progress of an installation.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use perfbisect_core::text;
use perfbisect_system::Runtime;
use rattler::install::{Reporter, Transaction};
use rattler_conda_types::{PrefixRecord, RepoDataRecord};

#[derive(Clone)]
pub(super) struct DownloadProgress(Arc<Vec<Download>>);

struct Download {
    url: String,
    size: u64,
    downloaded_bytes: AtomicU64,
}

impl DownloadProgress {
    pub(super) fn new(records: &[RepoDataRecord]) -> DownloadProgress {
        let download = |record: &RepoDataRecord| Download {
            url: record.url.to_string(),
            size: record.package_record.size.unwrap_or(0),
            downloaded_bytes: AtomicU64::new(0),
        };
        DownloadProgress(Arc::new(records.iter().map(download).collect()))
    }

    pub(crate) fn report_progress(&self, runtime: &Runtime, title: &str) {
        let (downloaded_bytes, total_bytes) = self.0.iter().fold((0, 0), |sum, download| {
            (
                sum.0 + download.downloaded_bytes.load(Relaxed),
                sum.1 + download.size,
            )
        });
        runtime.emit_progress(
            format!(
                "Installing {title} ({})",
                text::format_bytes(total_bytes as f64)
            ),
            Some((downloaded_bytes >> 20, total_bytes >> 20)),
        );
    }
}

/// Implements the callbacks of steps that are too short to report.
macro_rules! unreported {
    ($($method:ident($($argument:ty),*) $(-> $index:ty)?;)*) => {$(
        fn $method(&self $(, _: $argument)*) $(-> $index)? {
            $(<$index>::default())?
        }
    )*};
}

impl Reporter for DownloadProgress {
    fn on_populate_cache_start(&self, _: usize, record: &RepoDataRecord) -> usize {
        self.0
            .iter()
            .position(|download| download.url == record.url.as_str())
            .unwrap_or(0)
    }

    fn on_download_start(&self, package_index: usize) -> usize {
        package_index
    }

    fn on_download_progress(&self, package_index: usize, bytes: u64, _: Option<u64>) {
        self.0[package_index]
            .downloaded_bytes
            .store(bytes.min(self.0[package_index].size), Relaxed);
    }

    fn on_populate_cache_complete(&self, package_index: usize) {
        self.on_download_progress(package_index, u64::MAX, None);
    }

    unreported! {
        on_transaction_start(&Transaction<PrefixRecord, RepoDataRecord>);
        on_transaction_operation_start(usize);
        on_validate_start(usize) -> usize;
        on_validate_complete(usize);
        on_download_completed(usize);
        on_unlink_start(usize, &PrefixRecord) -> usize;
        on_unlink_complete(usize);
        on_link_start(usize, &RepoDataRecord) -> usize;
        on_link_complete(usize);
        on_transaction_operation_complete(usize);
        on_transaction_complete();
        on_post_link_start(&str, &str) -> usize;
        on_post_link_complete(usize, bool);
        on_pre_unlink_start(&str, &str) -> usize;
        on_pre_unlink_complete(usize, bool);
    }
}
