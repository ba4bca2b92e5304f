//! Arguments and run-time build options, searched as flags are. The OpenCL kernels run on PoCL.

use crate::support::{Project, get_column, get_repository_path};
use crate::{assert_found, format_work_function};

#[test]
fn argument_and_value_are_found_with_one_build() {
    let main = "#include <stdlib.h>\n#include <string.h>\nlong work = 1;\n".to_owned()
        + &format_work_function("first", "work", 0)
        + "int main(int argc, char **argv) {\n\
           while (*++argv) if (!strcmp(*argv, \"--work\")) work = atol(argv[1]);\nfirst();\n}\n";
    let suite = "workloads: [{sources: [main.c]}]\nthreshold: 25%\n\
         matrix: {args: {light: --seed 1 --work 1, heavy: -v --seed 2 --work 9 --name=x}}\n";
    let finding = Project::with_files(&[("main.c", &main), ("perfbisect.yaml", suite)])
        .run_bisect("flags --good light --bad heavy");
    assert_found(&finding, &["--work 9"]);
    assert_eq!(
        get_column(&finding["culprits"], "detail"),
        ["in place of --work 1, in the arguments"]
    );
    assert_eq!(finding["cost"]["builds"], 1);
}

#[test]
fn opencl_build_option_that_slows_a_kernel_is_found() {
    let kernel = "kernel void transport(global const uchar *media, global float2 *totals, int photons) \
         {\nuint h = get_global_id(0);\nfor (int i = 0; i < WORK * 200 * photons; i++) h = (h ^ \
         h >> 7) * 0x9e3779b1u;\ntotals[get_global_id(0)] = h == 1;\n\
         }\n";
    let suite = "workloads: [{name: app, build: cc host.c -o host -lOpenCL, run: ./host}]\n\
         threshold: 50%\nmatrix:\n  env:\n    plain: {PERFBISECT_OPENCL_OPTIONS: -DWORK=1}\n    \
         slow: {PERFBISECT_OPENCL_OPTIONS: -DWORK=20 -cl-mad-enable, OTHER: 1}\n";
    let project = Project::with_files(&[("transport.cl", kernel), ("perfbisect.yaml", suite)]);
    project.write(
        "host.c",
        std::fs::read(get_repository_path("suites/cliff-opencl/host.c")).unwrap(),
    );
    let run = project
        .run_perfbisect("run --scope transport")
        .assert_exit_code(1);
    let suggested_arguments = run
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("  $ perfbisect bisect "))
        .unwrap();
    let finding = project.run_bisect(suggested_arguments);
    assert_found(&finding, &["-DWORK=20"]);
    assert_eq!(finding["scope_kind"], "kernel");
}
