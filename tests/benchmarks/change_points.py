#!/usr/bin/env python3
"""Compares perfbisect's change points with those of Apache Otava and asv, each with its defaults.

pip install apache-otava==0.8.0 asv==0.6.6
python tests/benchmarks/change_points.py
"""

import csv
import importlib
import json
import math
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SERIES = 200
POINTS = 365
NOISE = 0.01

Series = list[float]
Detection = tuple[list[list[int]], float]


def generate_series(rng: random.Random, correlation: float, step_index: int = POINTS, outliers: float = 0.0) -> Series:
    """AR(1) noise with lag-1 `correlation`, and a step of three standard deviations."""
    noise, series = rng.gauss(0, 1), []
    for index in range(POINTS):
        noise = correlation * noise + math.sqrt(1 - correlation**2) * rng.gauss(0, 1)
        spike = rng.uniform(5, 50) if rng.random() < outliers else 0
        series.append(1 + NOISE * (noise + spike + (3 if index >= step_index else 0)))
    return series


def load_recorded_series(rng: random.Random) -> list[Series]:
    """Windows of the recorded traces: the programs did not change, but the machine's load did."""
    traces = []
    for path in sorted((ROOT / "tests/data/noise").glob("*.csv")):
        with path.open() as file:
            traces.append([float(row["wall_ms"]) for row in csv.DictReader(file)])
    starts = [rng.randrange(len(traces[0]) - POINTS) for _ in range(SERIES)]
    return [traces[index % len(traces)][start : start + POINTS] for index, start in enumerate(starts)]


def detect_with_perfbisect(all_series: list[Series]) -> Detection:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(all_series, file)
        file.flush()
        example = ["cargo", "run", "-q", "--release", "-p", "perfbisect-core", "--example", "verdicts"]
        process = subprocess.run([*example, "steps", file.name], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    result = json.loads(process.stdout)
    return result["steps"], result["seconds"]


def time_detector(detect: Callable[[Series], list[int]], all_series: list[Series]) -> Detection:
    started = time.perf_counter()
    steps = [detect(series) for series in all_series]
    return steps, time.perf_counter() - started


def detect_with_otava(all_series: list[Series]) -> Detection:
    detect = importlib.import_module("otava.analysis").compute_change_points
    return time_detector(lambda series: [int(point.index) for point in detect(series)[0]], all_series)


def detect_with_asv(all_series: list[Series]) -> Detection:
    detect = importlib.import_module("asv.step_detect").detect_steps
    return time_detector(lambda series: [int(segment[0]) for segment in detect(series)[1:]], all_series)


def main() -> None:
    rng = random.Random(1)
    step_indices = [rng.randrange(20, POINTS - 20) for _ in range(SERIES)]
    cases: list[tuple[str, list[Series], bool]] = [
        ("Flagged without a step", [generate_series(rng, 0) for _ in step_indices], False),
        ("The same, correlation 0.5", [generate_series(rng, 0.5) for _ in step_indices], False),
        ("The same, correlation 0.8", [generate_series(rng, 0.8) for _ in step_indices], False),
        ("The same, correlation 0.95", [generate_series(rng, 0.95) for _ in step_indices], False),
        ("The same, 2% outliers", [generate_series(rng, 0, outliers=0.02) for _ in step_indices], False),
        (
            "A step of 3 deviations placed within 2 points",
            [generate_series(rng, 0, index) for index in step_indices],
            True,
        ),
        ("The same, correlation 0.5", [generate_series(rng, 0.5, index) for index in step_indices], True),
        ("Flagged on the recorded traces", load_recorded_series(rng), False),
    ]
    print("| | perfbisect | Otava | asv |\n|---|---|---|---|")
    for title, all_series, has_step in cases:
        cells = []
        for tool in (detect_with_perfbisect, detect_with_otava, detect_with_asv):
            detected_steps, seconds = tool(all_series)
            located_count = sum(
                any(abs(step - index) <= 2 for step in steps)
                for steps, index in zip(detected_steps, step_indices, strict=True)
            )
            count = located_count if has_step else sum(bool(steps) for steps in detected_steps)
            cells.append(f"{count / SERIES:.1%} in {seconds * 1000:,.0f} ms")
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
