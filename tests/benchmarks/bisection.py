#!/usr/bin/env python3
"""Measures `perfbisect bisect`: its accuracy, its time compared with its peers, and its build count.

Every trial has a new seed, a new project and empty caches. Rows:

  accuracy  histories of 256 commits, 5% of them broken: +20% and +3%, without and with 6 decoys, and no slowdown
  speed     +20% vs. `git bisect run` with hyperfine (plain and tuned) and `asv find`; decoys vs. the tuned script
  builds    one flag among 64, two that are slow only together, and one hunk among 200

It exits 1 if perfbisect names a wrong culprit.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from make_history import make_history

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
PEERS = {
    "hyperfine": ["git_bisect_hyperfine.py"],
    "tuned": ["git_bisect_hyperfine.py", "--tuned"],
    "asv": ["asv_find.py"],
}
# The slowdown and the decoys of each kind of history, and the peers that it is compared with.
HISTORIES: dict[str, tuple[float, int, list[str]]] = {
    "20": (0.20, 0, list(PEERS)),
    "20-decoys": (0.20, 6, ["tuned"]),
    "3": (0.03, 0, []),
    "3-decoys": (0.03, 6, []),
    "none": (0.0, 0, []),
}
SUITE = "workloads:\n  - {name: app, dir: project, build: make -j2, run: ./app}\n"
LOOP = """volatile unsigned long sink;
__attribute__((noinline)) void work(void) {{
    unsigned long h = sink;
{lines}
    for (long i = 0; i < steps; i++) h = (h ^ (h >> 29) ^ i) * 0x9e3779b97f4a7c15u;
    sink = h;
}}
int main(void) {{ work(); }}
"""


@dataclass
class Trial:
    case: str
    tool: str
    seed: int
    result: str  # right, wrong or no answer
    seconds: float
    builds: int | None = None


def classify_result(reported: list[str], planted: list[str], answered: bool) -> str:
    if set(reported) - set(planted):
        return "wrong"
    return "right" if answered and set(reported) == set(planted) else "no answer"


def run_perfbisect(
    binary: str, directory: Path, case: str, seed: int, bisect_args: list[str], planted: list[str]
) -> Trial:
    env = os.environ | {"PERFBISECT_STORE": str(directory / "store"), "XDG_CACHE_HOME": str(directory / "cache")}
    start = time.perf_counter()
    completed = subprocess.run(
        [binary, "bisect", *bisect_args, "--json"], cwd=directory, env=env, capture_output=True, check=False
    )
    seconds = time.perf_counter() - start
    finding = json.loads(completed.stdout)
    reported = [culprit["name"] for culprit in finding.get("culprits", [])]
    result = classify_result(reported, planted, finding.get("outcome") == ("found" if planted else "no-difference"))
    if result != "right":
        sys.stderr.buffer.write(completed.stderr + completed.stdout)
    return Trial(case, "perfbisect", seed, result, seconds, finding.get("cost", {}).get("builds"))


def run_history_trials(binary: str, directory: Path, case: str, seed: int, tools: list[str]) -> Iterator[Trial]:
    slowdown, decoys, _ = HISTORIES[case]
    history = make_history(directory / "project", seed, 256, slowdown, 0.05, decoys)
    good, bad, planted = str(history["good"]), str(history["bad"]), [history["culprit"]] if history["culprit"] else []
    (directory / "perfbisect.yaml").write_text(SUITE)
    for tool in random.Random(seed).sample(tools, len(tools)):
        if tool == "perfbisect":
            yield run_perfbisect(binary, directory, case, seed, ["commits", "--good", good, "--bad", bad], planted)
            continue
        script, *options = PEERS[tool]
        command = [sys.executable, str(SCRIPT_DIRECTORY / script), str(directory / "project"), good, bad, *options]
        report = json.loads(subprocess.check_output(command))
        reported = [report["culprit"]] if report["culprit"] else []
        yield Trial(case, tool, seed, classify_result(reported, planted, True), report["seconds"], report.get("builds"))


def run_flag_trial(binary: str, directory: Path, case: str, seed: int) -> Trial:
    """Every flag changes the hot function's code, so that no fingerprint can skip a build."""
    names = [f"F{number}" for number in range(64)]
    planted = random.Random(seed).sample(names, 1 if case == "flag" else 2)
    lines = [f"#ifdef {name}\n    sink = {number};\n#endif" for number, name in enumerate(names)]
    slow = " && ".join(f"defined {name}" for name in planted)
    lines.append(f"    long steps = 10000000;\n#if {slow}\n    steps += 5000000;\n#endif")
    (directory / "work.c").write_text(LOOP.format(lines="\n".join(lines)))
    bisect_args = ["flags", "work.c", "--good=", "--bad=" + " ".join(f"-D{name}" for name in names)]
    return run_perfbisect(binary, directory, case, seed, bisect_args, [f"-D{name}" for name in planted])


def run_hunk_trial(binary: str, directory: Path, case: str, seed: int) -> Trial:
    """Every hunk lies in the hot function and changes its code."""
    planted = random.Random(seed).randrange(200)
    git = ["git", "-C", str(directory), "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    for side in (0, 1):
        lines = [f"    sink = {1000 * side + number}; /* {number} */" for number in range(200)]
        lines[planted] = f"    long steps = {10_000_000 + 5_000_000 * side};"
        text = "\n".join(f"{line}\n    /* after {number} */" for number, line in enumerate(lines))
        (directory / "work.c").write_text(LOOP.format(lines=text))
        subprocess.run([*git, "add", "work.c"], check=True)
        subprocess.run([*git, "commit", "-qm", f"Side {side}"], check=True)
    bisect_args = ["edits", "work.c", "--good=HEAD~", "--bad=HEAD"]
    return run_perfbisect(binary, directory, case, seed, bisect_args, [f"work.c:{4 + 2 * planted}"])


@contextlib.contextmanager
def run_background_load(count: int) -> Iterator[None]:
    """Runs `count` processes that alternate between busy and idle periods of up to a second."""
    burst = (
        "import random, time\nwhile True:\n    end = time.time() + random.random()\n"
        "    while time.time() < end: bytearray(1 << 22)\n    time.sleep(random.random() / 2)"
    )
    processes = [subprocess.Popen([sys.executable, "-c", burst]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run_trials(args: argparse.Namespace) -> Iterator[Trial]:
    cases = {"accuracy": list(HISTORIES), "speed": ["20", "20-decoys"], "builds": ["flag", "pair", "hunk"]}
    selected_cases = dict.fromkeys(case for row in args.rows for case in cases[row] if case in (args.cases or [case]))
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        for case in selected_cases:
            with tempfile.TemporaryDirectory() as scratch:
                if case in HISTORIES:
                    peers = HISTORIES[case][2] if "speed" in args.rows else []
                    peers = args.peers if args.peers is not None else peers
                    yield from run_history_trials(args.binary, Path(scratch), case, seed, ["perfbisect", *peers])
                else:
                    yield (run_hunk_trial if case == "hunk" else run_flag_trial)(args.binary, Path(scratch), case, seed)


def print_summary(completed: list[Trial]) -> None:
    print("| Case | Tool | Right | Wrong | Median seconds | Times perfbisect's | Most builds |\n" + "|---" * 7 + "|")
    perfbisect_seconds = {(trial.case, trial.seed): trial.seconds for trial in completed if trial.tool == "perfbisect"}
    for case, tool in sorted({(trial.case, trial.tool) for trial in completed}):
        row = [trial for trial in completed if (trial.case, trial.tool) == (case, tool)]
        right, wrong = (sum(trial.result == result for trial in row) for result in ("right", "wrong"))
        seconds = statistics.median(trial.seconds for trial in row)
        time_ratio = statistics.median(trial.seconds / perfbisect_seconds[case, trial.seed] for trial in row)
        builds = max(trial.builds or 0 for trial in row) or ""
        print(f"| {case} | {tool} | {right} of {len(row)} | {wrong} | {seconds:.1f} | {time_ratio:.1f} | {builds} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    rows = ["accuracy", "speed", "builds"]
    parser.add_argument("--binary", default=str(SCRIPT_DIRECTORY / "../../target/release/perfbisect"))
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--cases", nargs="+", choices=[*HISTORIES, "flag", "pair", "hunk"], help="only these")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), help="run these peers on every history")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=random.randrange(10**9), help="default: a new one")
    parser.add_argument("--busy", type=int, default=0, metavar="N", help="run N background load processes")
    args = parser.parse_args()
    args.binary = str(Path(args.binary).resolve())
    completed = []
    with run_background_load(args.busy):
        for trial in run_trials(args):
            print(json.dumps(asdict(trial)), file=sys.stderr, flush=True)
            completed.append(trial)
    print_summary(completed)
    sys.exit(any(trial.tool == "perfbisect" and trial.result == "wrong" for trial in completed))


if __name__ == "__main__":
    main()
