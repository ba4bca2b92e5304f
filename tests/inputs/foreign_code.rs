//! Hot code that the cell's compiler and flags did not produce is reported in the result.

use super::*;

const MAIN: &str =
    "#include <stdio.h>\nvoid spin(void);\nint main(void) { spin(); puts(\"ok\"); }\n";
const SPIN_C: &str = "void spin(void) { for (volatile long i = 0; i < 30000000; i++); }\n";
const SPIN_FORTRAN: &str = "subroutine spin() bind(c)\ninteger, volatile :: n\n\
     integer :: i\nn = 0\ndo i = 1, 30000000\nn = ieor(n, i)\n\
     end do\nend subroutine\n";

#[test]
fn linked_foreign_code_is_named_with_its_share_of_the_time() {
    for (build, expected) in [
        ("gfortran -c spin.f90 && cc app.c spin.o -o app", "spin.o"),
        (
            "gfortran -c spin.f90 && ar rc libf.a spin.o && rm spin.o && cc app.c -L. -lf -o app",
            "libf.a(spin.o)",
        ),
        ("cc app.c spin.s -o app", "spin.s"),
        ("cc app.c -LOUTSIDE -lstatic -o app", "libstatic.a"),
        (
            "cc app.c -LOUTSIDE -Wl,-rpath,OUTSIDE -lshared -o app",
            "libshared.so",
        ),
    ] {
        let project = Project::with_files(&[
            ("app.c", MAIN),
            ("spin.f90", SPIN_FORTRAN),
            ("../prebuilt/spin.c", SPIN_C),
        ]);
        project.run_shell(
            "cd ../prebuilt; gcc -c spin.c; ar rc libstatic.a spin.o; gcc -shared -fPIC spin.c \
             -o libshared.so",
        );
        project.run_shell("gcc -S ../prebuilt/spin.c");
        let build = build.replace(
            "OUTSIDE",
            project.get_sibling_path("prebuilt").to_str().unwrap(),
        );
        write_suite(
            &project,
            &build,
            json!({"toolchains": ["gcc"], "flags": ["-O2", "-O2 -DUNUSED"]}),
        );
        let output = project.run_perfbisect("run").assert_exit_code(0).stdout;
        for prefix in ["app links code that", "of the user CPU time of app"] {
            let note = output.lines().find(|line| line.contains(prefix));
            assert!(
                note.is_some_and(|note| note.contains(expected)),
                "{build}: no `{prefix}`\n{output}"
            );
        }
    }
}

#[test]
fn project_code_and_runtime_libraries_are_not_foreign() {
    let project = Project::with_files(&[("app.c", MAIN), ("spin.c", SPIN_C)]);
    let build =
        "cc -c spin.c && ar rc libspin.a spin.o && cc app.c -L. -lspin -lm -lpthread -o app";
    write_suite(
        &project,
        build,
        json!({"toolchains": ["gcc"], "flags": ["-O2", "-O2 -DUNUSED"]}),
    );
    let output = project
        .run_perfbisect("run")
        .assert_exit_code(0)
        .assert_output_contains("identical")
        .stdout;
    assert!(!output.contains("did not make"), "{output}");
}
