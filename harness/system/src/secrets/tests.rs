use serde_json::json;

use super::*;

fn is_secret(name: &str, value: &str) -> bool {
    classify::find_in_variable(name, value)
        .iter()
        .any(|candidate| candidate.value == value)
}

#[test]
fn variables_are_classified_by_name_and_shape() {
    for (name, value) in [
        ("DB_PASSWORD", "hunter2"),
        ("PGPASSWORD", "1234"),
        ("MYSQL_PWD", "swordfish"),
        ("SSH_KEY_STAGING", "s3cr3t-9f8e7d"),
        ("GH_PAT", "s3cr3t-9f8e7d"),
        ("API_TOKEN_STAGING", "abcdefgh"),
        ("DEPLOY", "ghp_a1b2c3d4e5f6g7h8i9j0"),
        ("ANYTHING", "wJalrXUtnFEMI7K7MDENGbPxRfiCYzEx"),
    ] {
        assert!(is_secret(name, value), "{name}");
    }
    for (name, value) in [
        ("NUM_KEYS", "10000000"),
        ("MAX_TOKEN", "10000000"),
        ("MAP_KEY_TYPE", "uint64_t"),
        ("KERNEL", "cutlass_gemm128x128x32s3tf32"),
        ("SORT_KEY", "timestamp"),
        ("HASH_KEY", "0x9e3779b97f4a7c15"),
        ("PASSWORD_LENGTH", "128"),
        ("PASSWORD_FILE", "/dev/null"),
        ("USE_PASSWORD", "true"),
        ("PWD", "/no/such/directory"),
        ("GITHUB_SHA", "156d2f3a9b8c7d6e5f4a3b2c1d0e9f8a7b6c5d4e"),
        ("HOST", "x86_64-conda-linux-gnu"),
    ] {
        assert!(!is_secret(name, value), "{name}");
    }
}

#[test]
fn syntax_identifies_unregistered_secrets() {
    for (text, expected) in [
        (
            "git clone https://me:p%40ss@example.com/x",
            "git clone https://me:***@example.com/x",
        ),
        (
            "https://a1b2c3d4e5f6a7@example.com",
            "https://***@example.com",
        ),
        (
            "http://localhost/x?access_token=abc123xyz&n=1",
            "http://localhost/x?access_token=***&n=1",
        ),
        (
            r#"cc -DAPI_TOKEN=\"abc123xyz\" -O2"#,
            r#"cc -DAPI_TOKEN=\"***\" -O2"#,
        ),
        (r#"{"password": "opensesame"}"#, r#"{"password": "***"}"#),
        (
            "Authorization: Bearer abc123xyz789000",
            "Authorization: Bearer ***",
        ),
    ] {
        assert_eq!(redact_text(text), expected);
    }
    for text in [
        "ssh://git@example.com/x",
        "token = next_token;",
        "secret=12345",
        "-DAPI_TOKEN=$API_TOKEN",
    ] {
        assert_eq!(redact_text(text), text);
    }
}

#[test]
fn escaped_forms_are_masked_and_restored() {
    let secret = "it's \"m1ne\"";
    register_variables([("ESCAPED_TOKEN", secret)]);
    let text = format!(r#"{secret} it's \"m1ne\" it'\''s "m1ne" it%27s%20%22m1ne%22"#);
    assert_eq!(redact_text(&text), "*** *** *** ***");
    let stored = to_json(&text).unwrap();
    assert!(!stored.contains("m1ne"), "{stored}");
    assert_eq!(from_json::<String>(stored.as_bytes()), Some(text));
}

#[test]
fn weak_passwords_leave_numbers_identifiers_and_paths_intact() {
    register_variables([("FIRST_PASSWORD", "lorem"), ("SECOND_PASSWORD", "310000")]);
    let structural = json!({"lorem": 310000, "workload": "lorem", "label": "gcc/lorem", "target": "/x/lorem/y", "note": "3100001"});
    assert_eq!(to_redacted_json(&structural).unwrap(), structural);
    let output =
        json!({"log": "lorem", "note": "rejected 310000.", "env": {"FIRST_PASSWORD": "lorem"}});
    let expected = json!({"log": "***", "note": "rejected ***.", "env": {"FIRST_PASSWORD": "***"}});
    assert_eq!(to_redacted_json(&output).unwrap(), expected);
}

#[test]
fn unknown_reference_is_a_cache_miss() {
    let stored = br#""%secret:NEVER_SET_TOKEN:abc%""#;
    assert_eq!(from_json::<String>(stored), None);
    assert_eq!(
        Vec::from_iter(restore_json::<String>(stored).unwrap().missing_variables),
        ["NEVER_SET_TOKEN"]
    );
}

#[test]
fn private_file_makes_unnamed_values_secret() {
    let find_values = |text, is_private| -> Vec<String> {
        files::find_in_file(".env", text, is_private)
            .into_iter()
            .map(|candidate| candidate.value)
            .collect()
    };
    let text = "export LOGIN='tr0ub4dor'\nMODE=release\nSIZE=1000000\n";
    assert_eq!(find_values(text, true), ["tr0ub4dor"]);
    assert!(find_values(text, false).is_empty());
    assert_eq!(
        find_values("machine example.com login me password opensesame\n", false),
        ["opensesame"]
    );
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]
    #[test]
    fn references_round_trip(prefix in "[ -~é]{0,12}", suffix in "[ -~é]{0,12}") {
        register_variables([("ROUND_TRIP_TOKEN", "r0und-tr1p")]);
        let text = format!("{prefix}r0und-tr1p{suffix}");
        let stored = to_json(&text).unwrap();
        proptest::prop_assert!(!stored.contains("r0und-tr1p") && !redact_text(&text).contains("r0und-tr1p"));
        proptest::prop_assert_eq!(from_json::<String>(stored.as_bytes()), Some(text));
    }
}
