//! CUDA projects, built as for a bundle: no GPU is needed.

use super::*;

const KERNEL: &str = "__global__ void scale(float *x) { x[threadIdx.x] /= x[0]; }\n\
                      extern \"C\" void launch() { scale<<<1, 1>>>(nullptr); }\n";
const HOST: &str =
    "#include <cuda_runtime_api.h>\nvoid launch(void);\nint main(void) { launch(); }\n";

/// Runs `pack` and returns the record of its artifact.
#[track_caller]
fn pack_artifact(project: &Project, toolchain: &str) -> Value {
    let bundle = project.get_sibling_path("bundle");
    project
        .run_perfbisect(&format!(
            "pack --toolchains {toolchain} --arch sm_90 -o {}",
            bundle.display()
        ))
        .assert_exit_code(0);
    let records = project.run_shell(&format!(
        "cat $(ls -t {}/artifacts/*/artifact.json | head -1)",
        project.get_store_path().display()
    ));
    serde_json::from_str(&records).unwrap()
}

#[track_caller]
fn assert_has_kernel(artifact: &Value) {
    let kernels = &artifact["binaries"][0]["kernels"];
    assert_eq!(
        (
            support::get_column(kernels, "symbol"),
            support::get_column(kernels, "arch")
        ),
        (vec!["_Z5scalePf"], vec!["sm_90"])
    );
    assert_eq!(kernels[0]["resources"]["spill_bytes"], 0.0);
}

#[test]
fn cell_architecture_and_toolkit_override_makefile() {
    let makefile = "CUDA_HOME ?= /usr/local/cuda\napp: kernel.o host.o\n\
         \tg++ $^ -L/usr/local/cuda/lib -lcudart_static -ldl -lrt -o $@\n\
         kernel.o:\n\t$(CUDA_HOME)/bin/nvcc -gencode arch=compute_35,code=sm_35 -use_fast_math \
         -lineinfo -Xcompiler '-Wall -O2' -c kernel.cu\n\
         host.o:\n\tgcc -I/usr/local/cuda/include -c host.c\n";
    let project = create_project(
        "make",
        &[
            ("kernel.cu", KERNEL),
            ("host.c", HOST),
            ("Makefile", makefile),
        ],
    );
    assert_has_kernel(&pack_artifact(&project, "clang-19"));
    let first = pack_artifact(&project, "nvcc@12.4");
    assert_has_kernel(&first);
    let second = pack_artifact(&project, "nvcc@12.4");
    assert_eq!(second["id"], first["id"]);
    assert!(
        second["compiles"]
            .as_array()
            .unwrap()
            .iter()
            .all(|compile| compile["cached"] == true),
        "{second:#}"
    );
}

#[test]
fn cmake_finds_cell_toolkit() {
    let cmake_lists = "cmake_minimum_required(VERSION 3.24)\nset(CMAKE_CUDA_ARCHITECTURES 35)\n\
         project(p C CUDA)\nfind_package(CUDAToolkit 12.4 REQUIRED)\n\
         add_executable(app host.c kernel.cu)\ntarget_link_libraries(app CUDA::cudart_static)\n";
    let files = [
        ("kernel.cu", KERNEL),
        ("host.c", HOST),
        ("CMakeLists.txt", cmake_lists),
    ];
    let project = create_project("cmake . && make", &files);
    assert_has_kernel(&pack_artifact(&project, "nvcc@12.4"));
    assert_has_kernel(&pack_artifact(&project, "clang-19"));
}

#[test]
fn rejected_cxx_standard_is_upgraded() {
    let kernel =
        format!("#include <thrust/version.h>\n#include <thrust/detail/config.h>\n{KERNEL}");
    let project = create_project(
        "nvcc -std=c++14 kernel.cu host.c -o app",
        &[("kernel.cu", &kernel), ("host.c", HOST)],
    );
    assert_contains(
        &pack_artifact(&project, "nvcc@13.0")["notes"].to_string(),
        "-std=c++14 became -std=c++17",
    );
}

#[test]
fn device_lto_joins_separate_files() {
    let kernel = KERNEL
        .replace_once("__global__", "__device__ float halved(float);\n__global__")
        .replace_once("x[0]", "halved(x[0])");
    let half = "__device__ float halved(float x) { return x / 2; }";
    let suite = "workloads: [{sources: [kernel.cu, half.cu, host.c]}]\nmatrix: {pipelines: [lto]}";
    let files = [
        ("kernel.cu", kernel.as_str()),
        ("half.cu", half),
        ("host.c", HOST),
        ("perfbisect.yaml", suite),
    ];
    let artifact = pack_artifact(&Project::with_files(&files), "nvcc@12.4");
    assert_eq!(
        support::get_column(&artifact["binaries"][0]["kernels"], "symbol"),
        ["_Z5scalePf"]
    );
}
