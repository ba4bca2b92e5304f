//! Rebuilds the binary when `suites/` changes. The directory is embedded by a macro, which cargo
//! does not track.

fn main() {
    println!("cargo::rerun-if-changed=suites");
}
