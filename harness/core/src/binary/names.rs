//! Maps a symbol to its name in the source.

use cpp_demangle::{DemangleOptions, Symbol};

/// `stir.constprop.0`, `stir.cold`, `stir._omp_fn.1` and `_Z4stirPj` are all `stir`.
pub fn to_source_name(symbol: &str) -> String {
    if is_anonymous(symbol) {
        return strip_serial_numbers(symbol);
    }
    // C identifiers and mangled names contain no `.` or `@`, so anything after one is a
    // compiler-generated suffix.
    let stem = symbol.split(['.', '@']).next().unwrap_or(symbol);
    let options = DemangleOptions::new().no_params().no_return_type();
    let mangled = stem
        .starts_with("_Z")
        .then(|| Symbol::new(stem).ok())
        .flatten();
    mangled
        .and_then(|mangled| mangled.demangle_with_options(&options).ok())
        .unwrap_or_else(|| stem.to_owned())
}

/// True for a compiler-generated symbol that does not contain its source function's name.
pub(super) fn is_anonymous(symbol: &str) -> bool {
    symbol.starts_with('.')
}

/// Drops the serial numbers of clones and local statics, which change with the rest of the file.
pub(super) fn strip_serial_numbers(symbol: &str) -> String {
    let parts: Vec<&str> = symbol
        .split('.')
        .filter(|part| !part.starts_with(|c: char| c.is_ascii_digit()))
        .collect();
    parts.join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_regions_and_mangled_names_map_to_source_name() {
        for symbol in [
            "stir",
            "stir.constprop.0.isra.0",
            "stir.cold",
            "stir._omp_fn.1",
            "stir.omp_outlined.3",
        ] {
            assert_eq!(to_source_name(symbol), "stir");
        }
        assert_eq!(to_source_name("_ZN4mesh4stirEPj.part.0"), "mesh::stir");
        assert_eq!(to_source_name("_Z3sumIfET_PKS0_i"), "sum<float>");
        assert_eq!(to_source_name("memcpy@GLIBC_2.14"), "memcpy");
        // Read as a mangled type, this would be `float`.
        assert_eq!(to_source_name("f"), "f");
    }

    #[test]
    fn serial_numbers_are_dropped() {
        assert_eq!(
            strip_serial_numbers("stir.constprop.12.isra.0"),
            "stir.constprop.isra"
        );
        assert_eq!(strip_serial_numbers("sha256"), "sha256");
    }
}
