#!/usr/bin/env python3
"""Runs many tiny cells on the test cluster, and reports the jobs used and the submitter's peak memory.

Needs Docker. BASE names the Debian image to build the cluster on (see docker/base-image).
"""

import argparse
import collections
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

CLUSTER = Path(__file__).resolve().parents[2] / "docker" / "cluster" / "cluster"
PROGRAM = """#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) { usleep(NAP); puts(argv[argc - 1]); }
"""
# The submitter's own high-water mark, read until it ends.
MONITORED_COMMAND = """./perfbisect run suite --executor slurm --counters none --json > run.json & pid=$!
while grep VmHWM /proc/$pid/status > next 2> /dev/null; do mv next peak; sleep 0.05; done"""


def format_suite(cells: int) -> str:
    arguments = ", ".join(f"n{n}: '{n}'" for n in range(cells // 2))
    return (
        "workloads: [{name: nap, sources: [nap.c]}]\n"
        f"matrix: {{toolchains: [gcc], flags: {{short: -DNAP=0, long: -DNAP=2000}}, args: {{{arguments}}}}}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of perfbisect")
    parser.add_argument("--cells", type=int, default=10_000)
    options = parser.parse_args()
    environment = os.environ | {"CLUSTER": "perfbisect-benchmark"}
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)

        def run_cluster_command(*args: str) -> str:
            command = [str(CLUSTER), *args]
            return subprocess.run(
                command, cwd=directory, env=environment, check=True, stdout=subprocess.PIPE, text=True
            ).stdout

        shutil.copy(options.binary, directory / "perfbisect")
        (directory / "suite").mkdir()
        (directory / "suite" / "nap.c").write_text(PROGRAM)
        (directory / "suite" / "perfbisect.yaml").write_text(format_suite(options.cells))
        run_cluster_command("up", scratch)
        try:
            started = time.monotonic()
            run_cluster_command("run", "sh", "-c", MONITORED_COMMAND)
            seconds = time.monotonic() - started
            # Job numbers start at 1, and each task of an array has its own.
            jobs = int(run_cluster_command("run", "sbatch", "--parsable", "--hold", "--wrap=true")) - 1
        finally:
            run_cluster_command("down")
        run = json.loads((directory / "run.json").read_text())
        report = {
            "cells": len(run["cells"]),
            "verdicts": collections.Counter(comparison["verdict"] for comparison in run["comparisons"]),
            "jobs": jobs,
            "submitter_peak_mb": round(int((directory / "peak").read_text().split()[1]) * 1024 / 1e6),
            "executions": run["cost"]["executions"],
            "seconds": round(seconds),
        }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
