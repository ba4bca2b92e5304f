//! Numbers as programs print them.

use std::cmp::Ordering;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct PrintedNumber<'a> {
    pub text: &'a str,
    /// NaN for a hash or a word, which is compared by `text` only.
    pub value: f64,
    /// The place value of a float's last printed digit; `None` for an integer.
    pub last_digit: Option<f64>,
    /// The word that follows it, which may be its unit.
    pub unit: &'a str,
}

/// How far two numbers may differ and still agree.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct NumberTolerance {
    pub relative: f64,
    /// Floats may also differ by one in their last printed digit.
    pub last_digit: bool,
    /// The relative tolerance also applies to integers.
    pub integers: bool,
}

impl<'a> PrintedNumber<'a> {
    pub(crate) fn from_opaque_text(text: &'a str) -> PrintedNumber<'a> {
        PrintedNumber {
            text,
            value: f64::NAN,
            last_digit: None,
            unit: "",
        }
    }

    /// The `nan` or `inf` that `text` starts with, as C, C++ and Fortran print them.
    pub(crate) fn parse_non_finite_prefix(text: &'a str) -> Option<PrintedNumber<'a>> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let length = unsigned
            .find(|character: char| !character.is_alphanumeric() && character != '_')
            .unwrap_or(unsigned.len());
        let text = &text[..text.len() - unsigned.len() + length];
        let value = text
            .parse::<f64>()
            .ok()
            .filter(|_| unsigned.starts_with(char::is_alphabetic))?;
        Some(PrintedNumber {
            text,
            value,
            last_digit: Some(0.0),
            unit: "",
        })
    }

    pub(crate) fn is_float(&self) -> bool {
        self.last_digit.is_some()
    }

    pub(crate) fn is_nan(&self) -> bool {
        self.is_float() && self.value.is_nan()
    }

    /// Parses the decimal number at the start of `text`. Commas are thousands separators, unless
    /// `in_list` is set or more list items follow.
    pub(crate) fn parse_prefix(text: &'a str, in_list: bool) -> Option<PrintedNumber<'a>> {
        let bytes = text.as_bytes();
        let count_digits = |start: usize| {
            bytes
                .iter()
                .skip(start)
                .take_while(|byte| byte.is_ascii_digit())
                .count()
        };
        let count_digits_after = |index: usize, separator: u8| {
            if bytes.get(index) == Some(&separator) {
                count_digits(index + 1)
            } else {
                0
            }
        };
        let sign_length = usize::from(matches!(bytes.first(), Some(b'-' | b'+')));
        let integer_end = sign_length + count_digits(sign_length);
        let mut end = integer_end;
        if !in_list && (1..=3).contains(&(integer_end - sign_length)) {
            while count_digits_after(end, b',') == 3 {
                end += 4;
            }
            if count_digits_after(end, b',') > 0 {
                end = integer_end;
            }
        }
        let is_grouped = end > integer_end;
        let decimal_count = count_digits_after(end, b'.');
        end += decimal_count + usize::from(decimal_count > 0);
        if end == sign_length {
            return None;
        }
        let mut exponent = None;
        if matches!(bytes.get(end), Some(b'e' | b'E')) {
            let start = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'-' | b'+')));
            if let length @ 1..=3 = count_digits(start) {
                exponent = text[end + 1..start + length].parse::<i32>().ok();
                end = start + length;
            }
        }
        let text = &text[..end];
        let value = if is_grouped {
            text.replace(',', "").parse()
        } else {
            text.parse()
        }
        .ok()?;
        let is_float = decimal_count > 0 || exponent.is_some();
        let last_digit = is_float.then(|| 10f64.powi(exponent.unwrap_or(0) - decimal_count as i32));
        Some(PrintedNumber {
            text,
            value,
            last_digit,
            unit: "",
        })
    }

    pub(crate) fn count_significant_digits(&self) -> usize {
        let mantissa = if self.is_float() {
            self.text.split(['e', 'E']).next().unwrap_or_default()
        } else {
            self.text
        };
        mantissa
            .trim_start_matches(['-', '0', '.'])
            .bytes()
            .filter(u8::is_ascii_alphanumeric)
            .count()
    }

    /// The relative error; `None` if `tolerance` does not apply to these numbers.
    pub(crate) fn get_relative_error(
        &self,
        other: &PrintedNumber,
        tolerance: &NumberTolerance,
    ) -> Option<f64> {
        let error = (self.value - other.value).abs() / self.value.abs().max(other.value.abs());
        let is_inexact = tolerance.integers || self.last_digit.or(other.last_digit).is_some();
        (is_inexact && !error.is_nan()).then_some(error)
    }

    pub(crate) fn agrees_with(&self, other: &PrintedNumber, tolerance: &NumberTolerance) -> bool {
        if self.unit != other.unit {
            return false;
        }
        // The sign of a zero or a NaN depends on the instructions that the compiler chose.
        if self.text == other.text
            || (self.value == 0.0 && other.value == 0.0)
            || (self.is_nan() && other.is_nan())
        {
            return true;
        }
        let Some(error) = self.get_relative_error(other, tolerance) else {
            return false;
        };
        let finer_digit = self
            .last_digit
            .unwrap_or(1.0)
            .min(other.last_digit.unwrap_or(1.0));
        error <= tolerance.relative
            || (tolerance.last_digit && (self.value - other.value).abs() <= finer_digit * 1.001)
    }

    pub(super) fn total_cmp(&self, other: &PrintedNumber) -> Ordering {
        self.value
            .total_cmp(&other.value)
            .then_with(|| self.text.cmp(other.text))
    }
}

/// The first decimal number in a text.
pub(crate) fn find_first_number(text: &str) -> Option<f64> {
    text.char_indices()
        .find_map(|(index, _)| PrintedNumber::parse_prefix(&text[index..], false))
        .map(|number| number.value)
}
