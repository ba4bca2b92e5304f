#!/usr/bin/env python3
"""Times builds through the shim, compared with plain `make -j` (cold) and ccache (warm).

perfbisect's time is that of a whole `perfbisect run` of one cell, with its private copy and its runs of the program.
The peers' is that of `make -j` alone, after an untimed `make clean`. The two alternate. Rows:

  cold        24 files of 100 functions, with empty caches
  cold-small  200 files of 2 functions, where starting the compiler is most of the time
  warm        500 such files, all in the cache
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

# Files, and functions in each.
ROWS = {"cold": (24, 100), "cold-small": (200, 2), "warm": (500, 2)}
MAKEFILE = """CFLAGS = -O2 -Iinclude
app: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(CC) $^ -o $@
clean:
\trm -f app *.o
"""
SUITE = "workloads: [{name: app, build: make -s, run: ./app}]\nmatrix: {toolchains: [gcc]}\n"
HEADER = "".join(f"#include <{name}.h>\n" for name in ["math", "stdint", "stdio", "stdlib", "string"])
FUNCTION = """uint64_t f{name}(uint64_t *a, size_t n) {{
    uint64_t h = {0};
    for (size_t i = 1; i < n; i++) {{
        h = (h ^ a[i]) * {1};
        if (h % {2} < 3) a[i - 1] += h >> 7; else if (a[i] > {3}) printf("%zu", i);
    }}
    return h;
}}
"""


def write_project(directory: Path, files: int, functions: int) -> None:
    rng = random.Random(files)
    (directory / "include").mkdir(parents=True)
    (directory / "include/common.h").write_text(HEADER)
    (directory / "Makefile").write_text(MAKEFILE)
    (directory / "perfbisect.yaml").write_text(SUITE)
    for file in range(files):
        parts = [FUNCTION.format(*rng.sample(range(5, 10**6), 4), name=f"{file}_{n}") for n in range(functions)]
        main = "int main(void) { return 0; }\n" if file == 0 else ""
        (directory / f"part{file}.c").write_text('#include "common.h"\n' + "".join(parts) + main)


def time_command(command: list[str], directory: Path, **env: str) -> tuple[float, bytes]:
    started = time.perf_counter()
    process = subprocess.run(command, cwd=directory, env=os.environ | env, check=True, stdout=subprocess.PIPE)
    return time.perf_counter() - started, process.stdout


def measure_row(binary: str, row: str, rounds: int, scratch: Path) -> tuple[list[float], list[float]]:
    files, functions = ROWS[row]
    warm = row == "warm"
    project, store = scratch / "project", scratch / "store"
    write_project(project, files, functions)
    make = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", "CC=ccache gcc" if warm else "CC=gcc"]
    # ccache does not cache files that are less than a second or two old.
    time.sleep(3)
    perfbisect_seconds, peer_seconds = [], []
    for round_index in range(rounds + warm):
        if not warm:
            shutil.rmtree(store, ignore_errors=True)
        seconds, report = time_command([binary, "run", "--quiet", "--json"], project, PERFBISECT_STORE=str(store))
        compiles = json.loads(report)["cost"]["compiles"]
        assert compiles == (0 if warm and round_index else files), f"{compiles} compiles"
        perfbisect_seconds.append(seconds)
        peer_seconds.append(time_command(make, project, CCACHE_DIR=str(scratch / "ccache"))[0])
        time_command(["make", "-s", "clean"], project)
    return perfbisect_seconds[warm:], peer_seconds[warm:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--perfbisect", default="perfbisect", help="a release build")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    args = parser.parse_args()
    binary = os.path.abspath(shutil.which(args.perfbisect) or args.perfbisect)
    for row in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            perfbisect_seconds, peer_seconds = measure_row(binary, row, args.rounds, Path(scratch))
        ratios = sorted(seconds / peer for seconds, peer in zip(perfbisect_seconds, peer_seconds, strict=True))
        print(
            f"{row}: perfbisect {statistics.median(perfbisect_seconds):.2f} s, "
            f"{'ccache' if row == 'warm' else 'make -j'} {statistics.median(peer_seconds):.2f} s, "
            f"ratio {statistics.median(ratios):.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
