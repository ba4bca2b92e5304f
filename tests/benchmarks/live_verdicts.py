#!/usr/bin/env python3
"""Plants slowdowns in a real program, and measures them with `perfbisect run` under a bursty background load.

python tests/benchmarks/live_verdicts.py [--binary target/release/perfbisect] [--seconds 300]

The load keeps each core busy or idle for random periods of up to 0.4 s, and streams through memory while busy.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

# All variants have the same code and differ in one number, so the planted ratio is not affected by code layout.
# Start-up is the same in all of them, so the true ratio is a little nearer to 1 than the planted one.
PROGRAM = r"""#include <stdio.h>
volatile long steps = STEPS;
volatile unsigned long sink;
int main(void) {
    unsigned long h = sink + 1;
    for (long i = 0, end = steps; i < end; i++) h = (h ^ (h >> 29) ^ i) * 0x9e3779b97f4a7c15u;
    sink = h;
    puts("done");
}
"""
STEPS = 10_000_000
# One more step changes the fingerprint but not the speed, so it is timed.
PLANTED = {"no change": STEPS + 1, "+3%": STEPS * 103 // 100, "+5%": STEPS * 105 // 100, "2x": STEPS * 2}


def run_background_load(seed: int) -> None:
    rng, memory = random.Random(seed), bytearray(32 << 20)
    while True:
        end = time.monotonic() + rng.uniform(0, 0.4)
        while time.monotonic() < end:
            memory.reverse()
        time.sleep(rng.uniform(0, 0.4))


def run_trial(binary: Path, directory: Path, steps: int) -> dict[str, Any]:
    flags = [f"--flags=-O2 -DSTEPS={count}" for count in (STEPS, steps)]
    command = [str(binary), "run", "spin.c", *flags, "--fresh", "--json", "--quiet", "--counters=none"]
    process = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, check=False)
    comparison: dict[str, Any] = json.loads(process.stdout)["comparisons"][0]
    return comparison


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/perfbisect"))
    parser.add_argument("--seconds", type=float, default=300, help="no round of trials starts after this")
    arguments = parser.parse_args()
    binary, deadline = arguments.binary.resolve(), time.monotonic() + arguments.seconds
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in PLANTED}
    for seed in range(os.cpu_count() or 1):
        multiprocessing.Process(target=run_background_load, args=(seed,), daemon=True).start()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["PERFBISECT_STORE"] = f"{directory}/store"
        Path(directory, "spin.c").write_text(PROGRAM)
        while time.monotonic() < deadline:
            for name, steps in PLANTED.items():
                results[name].append(run_trial(binary, Path(directory), steps))
    print("| Planted | Verdicts | Interval covers it | Median ratio | Pairs: median, most |\n|---|---|---|---|---|")
    for name, trials in results.items():
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(t["verdict"] for t in trials).items())
        covered = sum(t["interval"][0] <= PLANTED[name] / STEPS <= t["interval"][1] for t in trials)
        ratio, pairs = statistics.median(t["ratio"] for t in trials), [t["pairs"] for t in trials]
        pair_counts = f"{statistics.median_high(pairs)}, {max(pairs)}"
        print(f"| {name} | {verdicts} | {covered} of {len(trials)} | {ratio:.3f} | {pair_counts} |")


if __name__ == "__main__":
    main()
