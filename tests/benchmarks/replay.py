"""Measures the time that kernel replay saves, and its agreement with whole runs. It needs an NVIDIA GPU and `nvcc`.

python tests/benchmarks/replay.py [--binary target/release/perfbisect] matrix [TARGET] | sweep | bisection | counters

The peers run each build 10 times. Their time is computed from measured runs and builds, with nothing between them.
"""

import argparse
import json
import math
import os
import random
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

PEER_RUNS = 10
COMMITS = 64
# `ncu --set full` is stopped after this many times perfbisect's time, by `timeout` with this exit code.
NCU_TIMEOUT_FACTOR, TIMEOUT_EXIT_CODE = 12, 124
# One launch takes about a millisecond on an H100. The lines at MIXING change the code, and not its speed.
PROGRAM = """#include <cuda_runtime.h>
#include <cstdio>
#include <cstdlib>

__global__ void stir(unsigned *out) {
  unsigned x = threadIdx.x;
MIXING
#pragma unroll 10
  for (int i = 0; i < ROUNDS; i++) x = (x ^ x >> 7) * 0x9e3779b1u;
  out[threadIdx.x] = x;
}

int main(int, char **argv) {
  unsigned *out;
  cudaMalloc(&out, 4096);
  for (int i = atoi(argv[1]); i > 0; i--) stir<<<1024, 256>>>(out);
  puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
"""
ROUNDS = 30_000


def write_suite(directory: Path, launches: int, **axes: object) -> None:
    workload = {"name": "stir", "sources": ["stir.cu"], "run": f"./stir {launches}"}
    (directory / "perfbisect.yaml").write_text(
        json.dumps({"workloads": [workload], "matrix": {"toolchains": ["nvcc"], **axes}})
    )


def plant_history(directory: Path, launches: int, seed: int) -> tuple[str, str]:
    """Every other commit changes the kernel's code, and one makes it 20% slower. Returns that commit and its hunk."""

    def run_git(*arguments: str) -> str:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=directory, text=True).strip()

    culprit_index, salts, culprit, source = random.Random(seed).randint(1, COMMITS), [0] * 16, "", ""
    write_suite(directory, launches)
    run_git("init", "--quiet")
    for commit in range(COMMITS + 1):
        if commit % 2:
            salts[commit // 2 % len(salts)] = commit
        mixing = "\n".join(f"  x = x * 3 + {salt};\n  // {index}" for index, salt in enumerate(salts))
        rounds = ROUNDS * 6 // 5 if commit >= culprit_index else ROUNDS
        source = PROGRAM.replace("MIXING", mixing).replace("ROUNDS", str(rounds))
        (directory / "stir.cu").write_text(source)
        (directory / "NEWS").write_text(f"{commit}\n")
        run_git("add", ".")
        run_git("commit", "--quiet", f"--message=Step {commit}")
        if commit == culprit_index:
            culprit = run_git("rev-parse", "HEAD")
    line = source[: source.index("  for (int i = 0;")].count("\n") + 1
    return culprit, f"stir.cu:{line}"


def time_command(*command: str | Path, cwd: Path | None = None) -> float:
    started = time.monotonic()
    subprocess.run(command, cwd=cwd, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - started


class Benchmark:
    def __init__(self, binary: str, directory: Path, store: Path, launches: int) -> None:
        self.binary, self.directory, self.store, self.launches = binary, directory, store, launches

    def run_perfbisect(self, *arguments: str | Path) -> tuple[dict[str, Any], float]:
        started = time.monotonic()
        command = [self.binary, *arguments, "--json", "--store", self.store]
        process = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        return json.loads(process.stdout), time.monotonic() - started

    def pack_bundle(self, target: str | Path) -> Path:
        """Compiling is no GPU time, so it is done beforehand."""
        if str(target).endswith(".bundle"):
            return Path(target)
        self.run_perfbisect("pack", target, "--compile-runs=1", "-o", self.directory / "builds.bundle")
        return self.directory / "builds.bundle"

    def time_bundle(self, bundle: Path, *options: str) -> tuple[dict[str, Any], dict[tuple[str, ...], Any], float]:
        run, seconds = self.run_perfbisect("run", bundle, "--fresh", "--counters=none", "--budget=1s", *options)
        rows = [row for row in run["comparisons"] if row["scope_kind"] == "kernel" and row["pairs"]]
        return run, {(r["workload"], r["scope"], r["baseline"], r["candidate"]): r for r in rows}, seconds

    def time_single_run(self, cell: dict[str, Any]) -> float:
        """One run of a cell's program, started as a script would start it."""
        artifact = json.loads((self.store / "artifacts" / cell["artifact"] / "artifact.json").read_text())
        workload, libraries = artifact["variant"]["workload"], artifact["library_dirs"]
        env = {"LD_LIBRARY_PATH": ":".join([*libraries, os.environ.get("LD_LIBRARY_PATH", "")]), **workload["env"]}
        args = [*(f"{name}={value}" for name, value in env.items()), *shlex.split(workload["run"])]
        return time_command("env", *args, *artifact["variant"]["args"], cwd=Path(artifact["root"]))

    def measure_matrix(self, target: str, workloads: list[str]) -> None:
        bundle = self.pack_bundle(target)
        for workload in workloads:
            print(f"{workload}:")
            self.compare_with_peers(bundle, f"--workload={workload}")

    def compare_with_peers(self, bundle: Path, part: str) -> None:
        run, replayed_rows, seconds = self.time_bundle(bundle, part)
        peer = PEER_RUNS * sum(map(self.time_single_run, run["cells"]))
        print(f"{len(run['cells'])} builds, {len(replayed_rows)} kernel comparisons")
        print(f"with replay: {seconds:.1f} s, {run['cost']['executions']} runs")
        print(f"{PEER_RUNS} runs of each build: {peer:.1f} s, {peer / seconds:.1f}x (target 4x)")
        sampled = [(key[1], row["pairs"]) for key, row in replayed_rows.items() if row["pairs"] > 1]
        print(f"settled by one run of each build: {len(replayed_rows) - len(sampled)}; the pairs of the others:")
        for kernel in sorted(dict(sampled)):
            print(f"  {kernel}: {sorted(pairs for other, pairs in sampled if other == kernel)}")
        whole_run, whole, whole_seconds = self.time_bundle(bundle, part, "--no-replay")
        print(f"without replay: {whole_seconds:.1f} s, {whole_run['cost']['executions']} runs")
        common_rows = [(key, replayed_rows[key], whole[key]) for key in replayed_rows.keys() & whole.keys()]
        gaps = sorted((abs(a["replayed"] / b["ratio"] - 1), key) for key, a, b in common_rows if "replayed" in a)
        print(f"replayed: {len(gaps)}; within 2% of whole runs: {sum(gap <= 0.02 for gap, _ in gaps)}")
        for gap, key in gaps[len(gaps) // 2 :][:1] + gaps[-3:]:
            print(f"  {gap:.2%} {key[1:]}")
        for key, a, b in common_rows:
            if a["verdict"] != b["verdict"]:
                print(f"{key}: {a['verdict']} at {a['ratio']:.4f}, without replay {b['verdict']} at {b['ratio']:.4f}")

    def measure_sweep(self) -> None:
        """Every other build is 2% to 40% slower, and the rest have other code of the same speed."""
        (self.directory / "stir.cu").write_text(PROGRAM.replace("MIXING", "  x += SALT;"))
        rounds = [ROUNDS + ROUNDS // 100 * (build + 1) * (build % 2) for build in range(40)]
        flags = {f"{build}": f"-DROUNDS={count} -DSALT={build + 1}" for build, count in enumerate(rounds)}
        write_suite(self.directory, self.launches, flags=flags)
        run, rows, seconds = self.time_bundle(self.pack_bundle(self.directory))
        planted = ["unchanged", "regressed"]
        right = sum(row["verdict"] == planted[int(row["candidate"].split("/")[1]) % 2] for row in rows.values())
        # A first run is traced, which slows the host. The kernels' time alone is a lower bound.
        peer = PEER_RUNS * sum(row["values"][1] for row in rows.values())
        print(f"{right} of {len(rows)} verdicts as planted; {seconds:.1f} s, {run['cost']['executions']} runs")
        print(f"{PEER_RUNS} runs of each build: at least {peer:.1f} s, {peer / seconds:.1f}x (target 5x)")

    def measure_bisection(self) -> None:
        culprit, _ = plant_history(self.directory, self.launches, seed=random.randrange(1 << 30))
        finding, seconds = self.run_perfbisect("bisect", "commits", self.directory, f"--good=HEAD~{COMMITS}", "--fresh")
        build = time_command("nvcc", "-O3", "-arch=native", "stir.cu", "-o", "stir", cwd=self.directory)
        run = statistics.median(time_command("./stir", str(self.launches), cwd=self.directory) for _ in range(2))
        # The bad endpoint takes 20% longer than the good one. The script has to time both for its threshold.
        peer = (math.log2(COMMITS) + 2) * (build + PEER_RUNS * run * 1.1 / 1.2)
        right = [entry["name"] for entry in finding["culprits"]] == [culprit]
        print(f"the {'right' if right else 'WRONG'} commit in {seconds:.1f} s: {finding['cost']}")
        print(f"git bisect, {build:.1f} s a build, {run:.2f} s a run: {peer:.1f} s, {peer / seconds:.1f}x (target 4x)")

    def measure_counters(self) -> None:
        (self.directory / "stir.cu").write_text(PROGRAM.replace("MIXING", ""))
        write_suite(self.directory, 40, flags=[f"-DROUNDS={ROUNDS}", f"-DROUNDS={2 * ROUNDS}"])
        self.run_perfbisect("run", self.directory, "--counters=none")
        run, seconds = self.run_perfbisect("run", self.directory)
        assert any(entry["name"] == "inst_executed" for row in run["comparisons"] for entry in row.get("counters", []))
        time_command("nvcc", "-O3", "-arch=native", f"-DROUNDS={ROUNDS}", "stir.cu", "-o", "stir", cwd=self.directory)
        perfbisect_seconds, started = seconds / 2, time.monotonic()
        full = ["ncu", "--clock-control=none", "--set=full", "./stir", "40"]
        process = subprocess.run(
            ["timeout", str(NCU_TIMEOUT_FACTOR * perfbisect_seconds), *full],
            cwd=self.directory,
            stdout=subprocess.DEVNULL,
            check=False,
        )
        assert process.returncode in (0, TIMEOUT_EXIT_CODE), "ncu failed"
        peer, bound = time.monotonic() - started, "more than " if process.returncode else ""
        print(
            f"{perfbisect_seconds:.1f} s a build; ncu --set full {bound}{peer:.1f} s, {peer / perfbisect_seconds:.1f}x (target 10x)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/perfbisect")
    parser.add_argument("--store", type=Path, help="keeps the results")
    parser.add_argument("--launches", type=int, default=2000, help="in one run of the sweep's and bisection's program")
    parser.add_argument("part", choices=["matrix", "sweep", "bisection", "counters"])
    parser.add_argument("target", nargs="?", default="gpu-regressions", help="a suite, or a file named *.bundle")
    parser.add_argument("--workloads", nargs="+", default=["flow", "libs"], help="of that suite")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as store:
        benchmark = Benchmark(arguments.binary, Path(directory), arguments.store or Path(store), arguments.launches)
        if arguments.part == "matrix":
            benchmark.measure_matrix(arguments.target, arguments.workloads)
        else:
            getattr(benchmark, f"measure_{arguments.part}")()


if __name__ == "__main__":
    main()
