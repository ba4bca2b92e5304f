//! Compiles this package a second time, as the optimized shared library that it embeds as
//! `LIBRARY`.
//!
//! The package has no dependencies, so one `rustc` invocation suffices: no nested cargo, lock file
//! or network.

use std::env::var_os;
use std::process::Command;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(injected)");
    println!("cargo::rerun-if-changed=src");
    let get_build_variable =
        |name| var_os(name).expect("cargo sets this variable for every build script");
    let mut rustc = Command::new(get_build_variable("RUSTC"));
    rustc.args([
        "src/lib.rs",
        "--edition=2024",
        "--crate-type=cdylib",
        "--crate-name=perfbisect_probe",
    ]);
    rustc.args([
        "--cfg=injected",
        "-Copt-level=2",
        "-Cpanic=abort",
        "-Clto",
        "-Cstrip=symbols",
    ]);
    // CUPTI and the exit hooks call into the library until the process ends, so it must never be
    // unloaded.
    rustc.arg("-Clink-arg=-Wl,-z,nodelete");
    rustc
        .arg("--target")
        .arg(get_build_variable("TARGET"))
        .arg("--out-dir")
        .arg(get_build_variable("OUT_DIR"));
    if let Some(linker) = var_os("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={}", linker.display()));
    }
    assert!(
        rustc.status().expect("cannot start rustc").success(),
        "the probe did not compile as a shared library"
    );
}
