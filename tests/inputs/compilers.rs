//! Command lines and variables that real builds give their compilers.

use super::*;

#[test]
fn long_options_take_separate_values() {
    let project = Project::with_files(&[("app.c", &format_program(5))]);
    let options = "--std gnu11 --include stdio.h --define-macro DELAY=1 --undefine-macro N \
         --include-directory .";
    let build = format!(
        "cc {options} --compile --language c app.c --output app.o && cc app.o --output=app"
    );
    for toolchain in ["gcc", "clang-19"] {
        write_suite(&project, &build, create_delay_matrix(toolchain));
        assert_verdicts(&mut project.build_command("run"), &["regressed"]);
    }
}

#[test]
fn nvcc_applies_cell_host_optimization_level() {
    let delay = "#ifdef __OPTIMIZE_SIZE__\n#define DELAY 100\n#endif\n";
    let project = Project::with_files(&[("app.cu", &format!("{delay}{}", format_program(5)))]);
    write_suite(
        &project,
        "nvcc -O3 app.cu -o app",
        json!({"toolchains": ["nvcc@12.4"], "flags": ["-O3", "-Os"]}),
    );
    assert_verdicts(
        &mut project.build_command("run --arch sm_90"),
        &["regressed"],
    );
}

#[test]
fn cell_flags_override_flag_variables() {
    let source = format!("#ifndef AMBIENT\n#error\n#endif\n{}", format_program(5));
    for (toolchain, build, variable, value) in [
        (
            "nvcc@12.4",
            "nvcc app.cu -o app",
            "NVCC_APPEND_FLAGS",
            "-DDELAY=5 -DAMBIENT",
        ),
        (
            "clang-19",
            "cc app.c -o app",
            "CCC_OVERRIDE_OPTIONS",
            "#+-DDELAY=5 ^-DAMBIENT x-DDELAY=100",
        ),
    ] {
        let project = Project::with_files(&[(build.split(' ').nth(1).unwrap(), &source)]);
        write_suite(&project, build, create_delay_matrix(toolchain));
        assert_verdicts(
            project
                .build_command("run --arch sm_90")
                .env(variable, value),
            &["regressed"],
        );
    }
}

#[test]
fn clang_8_links_cxx() {
    let project = Project::with_files(&[(
        "app.cc",
        &format!("#include <iostream>\n{}", format_program(5)),
    )]);
    write_suite(
        &project,
        "c++ app.cc -o app",
        create_delay_matrix("clang@8"),
    );
    assert_verdicts(&mut project.build_command("run"), &["regressed"]);
}

#[test]
fn cache_misses_only_for_variables_named_in_compiler_binary() {
    let wrapper = "#include <stdlib.h>\n#include <unistd.h>\nint main(int count, char **args) {\n\
                   char *all[200] = {\"gcc\", getenv(\"SITE_TUNING\")};\n\
                   for (int i = 1; i < count; i++) all[i + 1] = args[i];\n\
                   return execv(all[0] = \"/usr/bin/gcc\", all); }";
    let project = Project::with_files(&[
        ("app.c", &format_program(5)),
        ("../tools/wrapper.c", wrapper),
    ]);
    project.run_shell("cd ../tools; gcc wrapper.c -o cc");
    write_suite(
        &project,
        "cc app.c -o app",
        json!({"toolchains": [project.get_sibling_path("tools/cc")]}),
    );
    let count_compiles = |tuning: &str, unrelated: &str| {
        let mut command = project.build_command("run --json --counters none");
        let run = CommandOutput::from_command(
            command
                .env("SITE_TUNING", tuning)
                .env("NIGHTLY_SERIAL", unrelated),
        )
        .assert_exit_code(0);
        run.parse_json()["cost"]["compiles"].as_u64().unwrap()
    };
    assert_eq!(count_compiles("-fwrapv", "1"), 1);
    assert_eq!(count_compiles("-fwrapv", "2"), 0);
    assert_eq!(count_compiles("-funroll-loops", "2"), 1);
}
