//! Invariants of the driver registry.

use std::path::{Path, PathBuf};

use super::*;

#[test]
fn registry_is_consistent() {
    assert!(Family::iter_all().is_sorted());
    for family in Family::iter_all() {
        assert_eq!(family.get_info().family, family);
        assert_eq!(
            Family::from_alias(&family.to_string().to_uppercase()),
            Some(family)
        );
        assert_eq!(
            serde_json::to_value(family).unwrap(),
            family.get_info().name
        );
    }
}

#[test]
fn family_is_detected_from_predefined_macros() {
    let clang_macros = "#define __STDC__ 1\n#define __GNUC__ 4\n#define __clang__ 1\n\
                        #define __clang_major__ 19\n#define __clang_minor__ 0\n\
                        #define __clang_patchlevel__ 0\n";
    let expected = CompilerIdentity {
        family: Family::Clang,
        version: "19.0.0".into(),
        banner: "cc version 19".into(),
        is_derivative: false,
    };
    assert_eq!(
        identify_from_macros("cc version 19", clang_macros),
        Some(expected)
    );
    let icx_macros = format!("{clang_macros}#define __INTEL_LLVM_COMPILER 20250004\n");
    assert!(
        identify_from_macros("Intel(R)", &icx_macros)
            .unwrap()
            .is_derivative
    );
    assert_eq!(identify_from_macros("ls (GNU coreutils) 9.1", ""), None);
}

#[test]
fn nvcc_is_detected_from_version_output() {
    let identity = identify_from_version_output("Cuda compilation tools, release 12.4, V12.4.131");
    assert_eq!(identity.unwrap().version, "12.4.131");
}

fn list_rust_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(list_rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// Code that names a family would have to be revisited for every new family.
#[test]
fn only_drivers_and_registry_name_a_family() {
    let harness = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut allowed_paths = vec!["core/src/compiler/mod.rs".to_owned()];
    allowed_paths.extend(Family::iter_all().map(|family| format!("core/src/compiler/{family}.rs")));
    let variants: Vec<_> = Family::iter_all()
        .map(|family| format!("Family::{family:?}"))
        .collect();
    let mut violations = list_rust_files(harness);
    violations.retain(|path| {
        let relative_path = path.strip_prefix(harness).unwrap().display().to_string();
        let text = std::fs::read_to_string(path).unwrap();
        let product_code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        !relative_path.contains("tests")
            && !allowed_paths.contains(&relative_path)
            && variants
                .iter()
                .any(|variant| product_code.contains(variant))
    });
    assert!(
        violations.is_empty(),
        "add a `CompilerDriver` method for {violations:#?}"
    );
}
