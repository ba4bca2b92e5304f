#!/usr/bin/env python3
"""Peer: `git bisect run` + incremental `make -j2` + hyperfine + a midpoint threshold.

Default: hyperfine's defaults, compared by mean. --tuned: ccache (starting empty),
`hyperfine -N --warmup 1 --runs 10`, compared by minimum. Like the usual hand-written script it
never checks whether GOOD and BAD really differ. Works in a temporary clone; REPO is not modified.
Install hyperfine and ccache first: without ccache, --tuned reports that no commit builds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SKIP = 125  # tells `git bisect run` that this commit cannot be tested
LOG = Path(".git/probes.jsonl")


def run_command(*command: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=check)


def probe_commit(tuned: bool) -> float | None:
    """Build and time the checked-out commit, and log it. None if it does not build."""
    entry: dict[str, Any] = {"commit": run_command("git", "rev-parse", "HEAD").stdout.strip(), "value": None, "runs": 0}
    compiler = os.environ.get("CC", "cc")
    start = time.perf_counter()
    build = run_command("make", "-j2", f"CC=ccache {compiler}" if tuned else f"CC={compiler}", check=False)
    built = time.perf_counter()
    if build.returncode == 0:
        options = ["-N", "--warmup", "1", "--runs", "10"] if tuned else []
        run_command("hyperfine", *options, "--export-json", ".git/hyperfine.json", "./app")
        result = json.loads(Path(".git/hyperfine.json").read_text())["results"][0]
        entry["value"] = result["min" if tuned else "mean"]
        entry["runs"] = len(result["times"]) + (1 if tuned else 0)
    entry |= {"build_seconds": built - start, "measure_seconds": time.perf_counter() - built}
    with LOG.open("a") as log:
        print(json.dumps(entry), file=log)
    value: float | None = entry["value"]
    return value


def run_bisection(good: str, bad: str, tuned: bool) -> str | None:
    """Bisect in the current directory. None if git cannot name a single commit."""
    endpoint_values = []
    for commit in (good, bad):
        run_command("git", "checkout", "--detach", commit)
        value = probe_commit(tuned)
        if value is None:
            sys.exit(f"{commit} does not build")
        endpoint_values.append(value)
    run_command("git", "bisect", "start", bad, good)
    step = [sys.executable, __file__, ".", good, bad, "--threshold", str(sum(endpoint_values) / 2)]
    outcome = run_command("git", "bisect", "run", *step, *(["--tuned"] if tuned else []), check=False)
    return run_command("git", "rev-parse", "refs/bisect/bad").stdout.strip() if outcome.returncode == 0 else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("repo", "good", "bad"):
        parser.add_argument(name)
    parser.add_argument("--tuned", action="store_true")
    parser.add_argument("--threshold", type=float, help=argparse.SUPPRESS)  # one step, called by git
    args = parser.parse_args()
    if args.threshold is not None:
        value = probe_commit(args.tuned)
        sys.exit(SKIP if value is None else int(value > args.threshold))

    good, bad = run_command("git", "-C", args.repo, "rev-parse", args.good, args.bad).stdout.split()
    with tempfile.TemporaryDirectory() as scratch:
        run_command("git", "clone", "--shared", args.repo, f"{scratch}/repo")
        os.environ["CCACHE_DIR"] = f"{scratch}/ccache"
        os.chdir(f"{scratch}/repo")
        start = time.perf_counter()
        culprit = run_bisection(good, bad, args.tuned)
        seconds = time.perf_counter() - start
        probes = [json.loads(line) for line in LOG.read_text().splitlines()]
    report = {"culprit": culprit, "seconds": round(seconds, 2), "builds": len(probes)}
    report |= {k: round(sum(p[k] for p in probes), 2) for k in ("runs", "build_seconds", "measure_seconds")}
    print(json.dumps(report | {"probes": [[p["commit"][:10], p["value"]] for p in probes]}))


if __name__ == "__main__":
    main()
