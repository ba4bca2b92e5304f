//! Slowdowns that arise in the link.

use crate::get_culprit_names;
use crate::support::Project;

const WRAPPED_PUTS: &str = r#"#include <stdio.h>
#include <unistd.h>
int __wrap_puts(const char *text) { usleep(60000); return printf("%s%c", text, '\n'); }
int main(void) { usleep(5000); puts("done"); }
"#;

#[test]
fn link_flag_slowdown_has_no_file_culprit() {
    let project = Project::with_files(&[("main.c", WRAPPED_PUTS)]);
    let line = "explain main.c --toolchain gcc --good=-O1 '--bad=-O1 -Wl,--wrap=puts' --json";
    let finding = project
        .run_perfbisect(line)
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        get_culprit_names(&finding, "flag"),
        ["-Wl,--wrap=puts"],
        "{finding:#}"
    );
    assert_eq!(get_culprit_names(&finding, "file"), [""; 0], "{finding:#}");
}
