//! `perfbisect explain` and the code analysis under it, with real compilers.

mod code;
mod linking;
mod report;
#[path = "../support/mod.rs"]
mod support;
mod trail;

use serde_json::Value;

/// A loop that is many times faster in vectors, in a function of its own.
const SUM: &str = r#"
__attribute__((noinline)) unsigned char total(const unsigned char *bytes, int count) {
    unsigned char sum = 0;
    for (int i = 0; i < count; i++)
        sum += bytes[i] ^ 0x35;
    return sum;
}
"#;

const MAIN: &str = r#"#include <stdio.h>
unsigned char total(const unsigned char *bytes, int count);
static unsigned char bytes[8192];
static volatile int count = sizeof bytes;
int main(void) {
    unsigned long sum = 0;
    for (int round = 0; round < 12000; round++) {
        bytes[round % 8192] += round;
        sum += total(bytes, count);
    }
    printf("checksum=%lu\n", sum);
}
"#;

/// The names of a finding's culprits of one kind.
fn get_culprit_names<'a>(finding: &'a Value, kind: &str) -> Vec<&'a str> {
    let culprits = finding["culprits"].as_array().unwrap().iter();
    culprits
        .filter(|culprit| culprit["kind"] == kind)
        .map(|culprit| culprit["name"].as_str().unwrap())
        .collect()
}

/// The summary of the trail step `name`.
fn get_step_summary<'a>(finding: &'a Value, name: &str) -> &'a str {
    let mut trail = finding["explanation"]["trail"].as_array().unwrap().iter();
    trail
        .find(|step| step["step"] == name)
        .unwrap_or_else(|| panic!("no {name} in {finding:#}"))["summary"]
        .as_str()
        .unwrap()
}
