#!/usr/bin/env python3
"""Times `perfbisect explain` against building and timing every pass limit or flag in turn.

The sweep is what an expert scripts today: for clang every value of -opt-bisect-limit, for gcc every optimisation
option that is on, each built and run ten times (hyperfine's minimum). A seeded sample of the candidates is timed, and
scaled up to all of them. Every explanation starts from an empty store.

    python3 tests/benchmarks/explain.py target/release/perfbisect [CASE...]
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SUITE = Path(__file__).resolve().parents[2] / "suites" / "cpu-regressions"
RUNS = 10


@dataclass(frozen=True)
class Case:
    good: str
    bad: str
    flags: str
    function: str


CASES = {
    "clang-argmax-cmov": Case("clang-19", "clang-22", "-O2", "best_slot"),
    "clang-arx-slp": Case("clang-14", "clang-15", "-O2", "stir"),
    "clang-fma-chain": Case("clang-13", "clang-14", "-O3 -march=x86-64-v3", "correlate"),
    "clang-pick-branches": Case("clang-13", "clang-14", "-O3 -march=x86-64-v3", "pick"),
    "clang-short-max": Case("clang-13", "clang-14", "-O2", "loudest"),
    "gcc-adjacent-swap": Case("gcc-11", "gcc-12", "-O2", "exchange_sort"),
    "gcc-argmin-cmov": Case("gcc-11", "gcc-12", "-O3", "cheapest"),
}


def run_command(*command: str | Path) -> str:
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return process.stdout + process.stderr


def list_candidates(case: Case, source: Path) -> list[list[str]]:
    compiler = [case.bad, *case.flags.split()]
    if case.bad.startswith("gcc"):
        enabled = re.findall(
            r"^ +-f(\S+)\s+\[enabled\]", run_command(*compiler, "-Q", "--help=optimizers"), re.MULTILINE
        )
        return [[f"-fno-{name}"] for name in enabled]
    log = run_command(*compiler, "-c", source, "-o", "/dev/null", "-mllvm", "-opt-bisect-limit=-1")
    return [["-mllvm", f"-opt-bisect-limit={limit}"] for limit in range(log.count("BISECT: running") + 1)]


def time_sweep(case: Case, source: Path, directory: Path, sample: int) -> tuple[int, float]:
    """The number of candidates, and the seconds that all of them would take."""
    candidates = list_candidates(case, source)
    sampled = random.Random(1).sample(candidates, min(sample, len(candidates)))
    started = time.monotonic()
    for flags in sampled:
        build = [case.bad, *case.flags.split(), *flags, str(source), "-o", str(directory / "program")]
        if subprocess.run(build, capture_output=True, check=False).returncode == 0:
            for _ in range(RUNS):
                run_command(directory / "program")
    return len(candidates), (time.monotonic() - started) * len(candidates) / len(sampled)


def time_explain(binary: Path, case: Case, source: Path, directory: Path) -> tuple[Any, float]:
    endpoints = [f"--good={case.good}", f"--bad={case.bad}", f"--flags={case.flags}"]
    started = time.monotonic()
    finding = json.loads(
        run_command(binary, "explain", source, *endpoints, "--store", directory / "store", "--json", "--quiet")
    )
    return finding, time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    parser.add_argument("--sample", type=int, default=8, help="candidates of the sweep that are timed")
    arguments = parser.parse_args()
    print("| Case | Function | Cause | Best remedy | `explain` | Sweep | Ratio |\n|---|---|---|---|---|---|---|")
    for name in arguments.cases:
        case, source = CASES[name], SUITE / f"{name}.c"
        with tempfile.TemporaryDirectory() as scratch:
            finding, seconds = time_explain(arguments.binary.resolve(), case, source, Path(scratch))
            if "explanation" not in finding:
                print(f"| {name} | {finding['outcome']} on this processor | | | {seconds:.1f} s | | |", flush=True)
                continue
            count, sweep_seconds = time_sweep(case, source, Path(scratch), arguments.sample)
        functions = [culprit["name"] for culprit in finding["culprits"] if culprit["kind"] == "function"]
        function = f"`{case.function}`" if functions == [case.function] else f"WRONG: {functions}"
        causes = ", ".join(f"`{cause['name']}` ({cause['role']})" for cause in finding["explanation"]["causes"])
        remedy = "".join(f"`{best['flags']}`, {best['ratio']:.2f}x" for best in finding["remedies"][:1])
        times = f"{seconds:.1f} s | {sweep_seconds:.0f} s for {count} | 1/{sweep_seconds / seconds:.0f}"
        print(f"| {name} | {function} | {causes or 'none'} | {remedy or 'none'} | {times} |", flush=True)


if __name__ == "__main__":
    main()
