#!/usr/bin/env python3
"""Times the harness itself: its overhead for each sample, a nightly run, and how both scale. Rows:

sample   what the harness adds to each run of a 1 ms program, compared with `hyperfine -N`
night    100 cells: the first run, one with nothing changed, and one with one source file changed
growth   time and memory with the usual cells, files and commits, and with ten times as many
start    `--help`
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from build_cache import write_project
from make_history import make_history

PROGRAM = """#include <stdio.h>
volatile unsigned long sink;
int main(void) {{
    unsigned long h = sink + {seed};
    for (long i = 0; i < {steps}L * (10 + LEVEL * LEVEL) / 10; i++) h = (h ^ (h >> 29) ^ i) * 0x9e3779b97f4a7c15u;
    sink = h;
    puts("done");
}}
"""
LEVELS = 5


@dataclass
class CommandResult:
    seconds: float
    megabytes: float
    report: Any


def run_perfbisect(binary: Path, directory: Path, *args: str) -> CommandResult:
    """The memory is the peak of the command itself, read until it ends; its compilers are not counted."""
    with tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen([binary, *args, "--json", "--quiet"], cwd=directory, stdout=output)
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("VmHWM"))])
            time.sleep(0.005)
        seconds = time.perf_counter() - started
        output.seek(0)
        return CommandResult(seconds, peak * 1024 / 1e6, json.load(output))


def write_matrix(directory: Path, cells: int, steps: int) -> None:
    names = [f"program{number}" for number in range(cells // LEVELS)]
    for seed, name in enumerate(names):
        (directory / f"{name}.c").write_text(PROGRAM.format(seed=seed, steps=steps))
    flags = {f"level{level}": f"-O2 -DLEVEL={level}" for level in range(LEVELS)}
    suite = {"workloads": [{"sources": [f"{name}.c"]} for name in names], "matrix": {"flags": flags}}
    (directory / "perfbisect.yaml").write_text(json.dumps(suite))


def measure_sample_overhead(binary: Path, directory: Path) -> None:
    (directory / "short.c").write_text(PROGRAM.format(seed="OFFSET", steps=600_000).replace("LEVEL", "0"))
    subprocess.run(["gcc", "-O2", "-DOFFSET=1", "short.c", "-o", "short"], cwd=directory, check=True)
    # No verdict can be reached at this threshold, so it samples until its budget.
    args = ["run", "short.c", "--flags=-DOFFSET=1", "--flags=-DOFFSET=2", "--threshold=0.0001%", "--budget=3s"]
    run_perfbisect(binary, directory, *args)
    perfbisect_seconds, hyperfine_seconds = [], []
    for _ in range(5):
        result = run_perfbisect(binary, directory, *args, "--fresh", "--counters=none")
        runs = result.report["cost"]["executions"]
        perfbisect_seconds.append(result.seconds / runs)
        started = time.perf_counter()
        subprocess.run(
            ["hyperfine", "-N", "--style=none", f"--runs={runs}", "./short"],
            cwd=directory,
            capture_output=True,
            check=True,
        )
        hyperfine_seconds.append((time.perf_counter() - started) / runs)
    perfbisect_ms, hyperfine_ms = (
        statistics.median(durations) * 1000 for durations in (perfbisect_seconds, hyperfine_seconds)
    )
    print(
        f"sample: all of a command's time, for each run: perfbisect {perfbisect_ms:.3f} ms, hyperfine {hyperfine_ms:.3f} ms"
    )


def measure_nightly_runs(binary: Path, directory: Path) -> None:
    write_matrix(directory, 100, 10_000_000)
    for title in ("first", "unchanged", "one file changed"):
        if title == "one file changed":
            (directory / "program7.c").write_text(PROGRAM.format(seed=7, steps=15_000_000))
        result = run_perfbisect(binary, directory, "run")
        cost = result.report["cost"]
        print(f"night, {title}: {result.seconds:.2f} s, {cost['compiles']} compiles, {cost['executions']} runs")


def measure_growth(binary: Path, directory: Path) -> None:
    def run_cell_case(case_directory: Path, count: int) -> CommandResult:
        write_matrix(case_directory, count, 300_000)
        return run_perfbisect(binary, case_directory, "run", "--budget=0.1s")

    def run_file_case(case_directory: Path, count: int) -> CommandResult:
        write_project(case_directory / "project", count, 2)
        return run_perfbisect(binary, case_directory / "project", "run")

    def run_commit_case(case_directory: Path, count: int) -> CommandResult:
        history = make_history(case_directory / "project", 1, count, 0.2, 0.05, 0)
        (case_directory / "perfbisect.yaml").write_text("workloads: [{dir: project, build: make, run: ./app}]")
        return run_perfbisect(
            binary, case_directory, "bisect", "commits", f"--good={history['good']}", f"--bad={history['bad']}"
        )

    cases = [("cells", run_cell_case, 100), ("files", run_file_case, 200), ("commits", run_commit_case, 256)]
    for name, run_case, base_count in cases:
        for count in (base_count, 10 * base_count):
            case_directory = directory / f"{name}{count}"
            case_directory.mkdir()
            result = run_case(case_directory, count)
            print(f"growth, {count} {name}: {result.seconds:.1f} s, {result.megabytes:.0f} MB", flush=True)


def measure_startup(binary: Path, directory: Path) -> None:
    times = []
    for _ in range(50):
        started = time.perf_counter()
        subprocess.run([binary, "--help"], cwd=directory, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - started)
    print(f"start: --help takes {statistics.median(times) * 1000:.1f} ms")


def main() -> None:
    rows = {
        "sample": measure_sample_overhead,
        "night": measure_nightly_runs,
        "growth": measure_growth,
        "start": measure_startup,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of perfbisect")
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    arguments = parser.parse_args()
    os.environ.pop("PERFBISECT_STORE", None)
    for name in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            rows[name](arguments.binary.resolve(), Path(scratch))


if __name__ == "__main__":
    main()
