//! Text decoding and number formatting.

/// Decodes `bytes` as UTF-8, or in the encoding that a byte order mark specifies.
pub fn decode_bytes(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// The last `line_count` lines of `text`.
pub fn last_lines(text: &str, line_count: usize) -> &str {
    let text = text.trim_end();
    text.rmatch_indices('\n')
        .nth(line_count.saturating_sub(1))
        .map_or(text, |(index, _)| &text[index + 1..])
}

/// Joins `args` into a shell command line, quoting them where necessary.
pub fn join_shell_args<S: AsRef<str>>(args: &[S]) -> String {
    let is_shell_safe = |c: char| c.is_alphanumeric() || "-_=+@%:,./".contains(c);
    let quoted = args.iter().map(|arg| match arg.as_ref() {
        arg if !arg.is_empty() && arg.chars().all(is_shell_safe) => arg.to_owned(),
        arg => format!("'{}'", arg.replace('\'', r"'\''")),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// Formats a time with a suitable unit, such as `152 µs`.
pub fn format_seconds(value: f64) -> String {
    format_scaled(
        value,
        &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs"), (1e-9, " ns")],
    )
}

/// A size such as `1.50 MiB`.
pub fn format_bytes(value: f64) -> String {
    format_scaled(
        value,
        &[
            (1073741824.0, " GiB"),
            (1048576.0, " MiB"),
            (1024.0, " KiB"),
            (1.0, " B"),
        ],
    )
}

/// A count or a plain number, such as `52.4M`.
pub(crate) fn format_number(value: f64) -> String {
    format_scaled(
        value,
        &[(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")],
    )
}

fn format_scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (size, unit) = units
        .iter()
        .find(|(size, _)| value.abs() >= *size)
        .unwrap_or(&units[units.len() - 1]);
    let value = value / size;
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => return format!("{value:.2e}{unit}"),
    };
    format!("{value:.decimals$}{unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_mark_selects_encoding() {
        assert_eq!(decode_bytes(b"\xEF\xBB\xBFname"), "name");
        assert_eq!(decode_bytes(b"\xFF\xFEh\0i\0"), "hi");
    }

    #[test]
    fn last_lines_returns_suffix() {
        assert_eq!(last_lines("a\nb\nc\n", 2), "b\nc");
        assert_eq!(last_lines("a", 2), "a");
    }

    proptest::proptest! {
        #![proptest_config(crate::create_proptest_config())]
        #[test]
        fn joined_args_split_back_unchanged(args in proptest::collection::vec("[ -~é]{0,8}", 0..5)) {
            proptest::prop_assert_eq!(shlex::split(&join_shell_args(&args)), Some(args));
        }
    }
}
