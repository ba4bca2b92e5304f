//! Output that depends on timing is not wrong, and hides no wrong result.

use serde_json::json;

use crate::support::Project;
use crate::{assert_verdict, create_faster_project, create_project};

const READ_CLOCK: &str = "double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}";

/// Every clock is printed so coarsely that the baseline's runs agree. `STEPS` makes the candidate's
/// differ.
const COARSE_TIMINGS: &str = r#"
    #define STEPS (CANDIDATE ? 3 : 0)
    double start = now();
    time_t calendar = time(0);
    struct timeval before, after;
    gettimeofday(&before, 0);
    WORK();
    gettimeofday(&after, 0);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    struct tms ticks;
    times(&ticks);
    printf("monotonic %d\n", (int)((now() - start) / 30) + STEPS);
    printf("calendar %d\n", (int)(time(0) - calendar) / 30 + STEPS);
    printf("day %d\n", (int)(after.tv_sec - before.tv_sec) / 30 + STEPS);
    printf("clock %d\n", (int)(clock() / CLOCKS_PER_SEC) + STEPS);
    printf("usage %d\n", (int)usage.ru_utime.tv_sec + STEPS);
    printf("ticks %d\n", (int)ticks.tms_utime / 100 + STEPS);
    printf("year %d\n", gmtime(&calendar)->tm_year + STEPS);
    #ifdef __x86_64__
    unsigned long long cycles = __builtin_ia32_rdtsc();
    printf("cycles %d\n", (int)((__builtin_ia32_rdtsc() - cycles) >> 35) + STEPS);
    #endif
"#;

#[test]
fn coarse_timings_of_every_clock_pass_and_are_reported() {
    let comparison = assert_verdict(
        &create_faster_project(READ_CLOCK, COARSE_TIMINGS),
        "improved",
    );
    let notes = comparison["notes"].to_string();
    assert!(
        notes.contains(r"was not checked:\n- monotonic 0\n+ monotonic 3"),
        "{notes}"
    );
    let wrong = format!(r#"{COARSE_TIMINGS} printf("seconds %d\n", STEPS);"#);
    assert_verdict(&create_faster_project(READ_CLOCK, &wrong), "wrong-output");
}

#[test]
fn clocks_of_a_static_program_behind_a_shell_are_disturbed() {
    let settings =
        json!({"sources": [], "build": "$CC -static app.c -o app", "run": "./app | cat"});
    assert_verdict(
        &create_project(READ_CLOCK, COARSE_TIMINGS, [80, 8], settings),
        "improved",
    );
}

#[test]
fn progress_lines_of_a_slower_candidate_pass() {
    let prelude = format!(
        r#"{READ_CLOCK}
        void *report(void *unused) {{ for (;;) {{ usleep(60000); puts("waiting"); }} }}
        void handle_alarm(int number) {{ puts("tick"); }}"#
    );
    let bodies = [
        r#"double start = now(); WORK(); if (now() - start > 0.1) puts("this is taking long");"#,
        "pthread_t thread; pthread_create(&thread, 0, report, 0); while (clock() < 1000 * DELAY);",
        "signal(SIGALRM, handle_alarm); ualarm(100000, 0); WORK();",
    ];
    for body in bodies {
        assert_verdict(
            &create_project(
                &prelude,
                &format!(r#"{body} puts("sum=5");"#),
                [5, 150],
                json!({}),
            ),
            "regressed",
        );
    }
}

#[test]
fn warning_that_only_a_fast_run_prints_passes() {
    let body = r#"double start = now(); WORK(); if (now() - start < 0.3) puts("too short to time"); puts("sum=5");"#;
    assert_verdict(
        &create_project(READ_CLOCK, body, [320, 5], json!({})),
        "improved",
    );
}

#[test]
fn monte_carlo_seeded_by_the_clock_passes() {
    let body = r#"srand(time(0) / 3600 + CANDIDATE);
        int hits = 0;
        for (int i = 0; i < 100000; i++) hits += hypot(rand() / (double)RAND_MAX, rand() / (double)RAND_MAX) < 1;
        printf("hits %d\n", hits);
        WORK();"#;
    assert_verdict(&create_faster_project("", body), "improved");
}

#[test]
fn threads_may_finish_in_another_order_and_wait_on_deadlines() {
    let prelude = r#"void *work(void *index) {
        usleep(index ? 40000 : 1000 * DELAY * DELAY / 50);
        puts(index ? "second done" : "first done");
        return 0;
    }"#;
    let body = "pthread_t threads[2];
        for (long i = 0; i < 2; i++) pthread_create(&threads[i], 0, work, (void *)i);
        for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &deadline, 0);
        pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
        pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
        pthread_mutex_lock(&mutex);
        pthread_cond_timedwait(&condition, &mutex, &deadline);";
    assert_verdict(&create_faster_project(prelude, body), "improved");
}

#[test]
fn compiler_banner_passes() {
    let source = r#"#include <stdio.h>
        int main(void) { printf("made by %s\nGNU C %d\nsum=5\n", __VERSION__, __GNUC__); }"#;
    let project = Project::with_files(&[("app.c", source)]);
    let run = project
        .run_perfbisect("run app.c --toolchains gcc --toolchains clang-19 --budget 1s --json")
        .parse_json();
    let notes = run["comparisons"][0]["notes"].to_string();
    assert!(notes.contains(r"was not checked:\n- made by"), "{run:#}");
    assert_ne!(run["comparisons"][0]["verdict"], "wrong-output");
}
