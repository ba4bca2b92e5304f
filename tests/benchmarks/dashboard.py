#!/usr/bin/env python3
"""Times every page and API call of the dashboard on a year of nightly runs, idle and while a job writes.

The service runs a suite of 100 cells twice. SQL then replicates the second run over a year, each with a job, a
notification, two searches and two regressions. Each request is for a random run, series or other resource, so a
response cache could not help. Exits 1 if 2,000 series miss a target.
"""

import argparse
import collections
import contextlib
import http.client
import json
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).resolve().parents[2] / "docker" / "config" / "example"
RUN_COUNT, WORKLOADS, FLAGS = 365, 25, 4
TARGET_SERIES, TARGET_MS, TARGET_MB = 2000, 100, 200
TOKEN = "the-benchmarks-own-token"
# Prints Google Benchmark's table. From the second run on, one benchmark in twenty is slower.
PROGRAM = """#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
volatile int night = NIGHT, flags = FLAGS;
int main(void) {
    srand(getpid());
    puts("Benchmark Time CPU Iterations");
    for (int n = 0; n < BENCHMARKS; n++) {
        double time = (100 + n) * (n % 20 == 0 && night > 1 ? 1.5 : 1) * (1 + 0.004 * rand() / RAND_MAX);
        printf("BM_kernel/%d %.3f ns %.3f ns 1000\\n", n, time, time);
    }
}
"""
YEAR_SQL = f"""
PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000;
CREATE TEMP TABLE nights AS
    WITH RECURSIVE count(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM count WHERE n < {RUN_COUNT})
    SELECT n, unixepoch() - 86400 * ({RUN_COUNT} + 1 - n) AS time FROM count;
CREATE TEMP VIEW later AS SELECT * FROM nights WHERE n > 2;
INSERT INTO runs SELECT n, time, suite, n, json_set(head, '$.started', strftime('%Y-%m-%dT%H:%M:%SZ', time, 'unixepoch')),
    verdicts FROM later CROSS JOIN runs WHERE id = 2;
INSERT INTO cells SELECT NULL, n, workload, label, artifact, summary, details FROM later CROSS JOIN cells WHERE run = 2;
CREATE TEMP TABLE compared AS SELECT * FROM comparisons WHERE run = 2 ORDER BY id;
INSERT INTO comparisons SELECT NULL, n, verdict, summary, details FROM later CROSS JOIN compared;
CREATE TEMP TABLE last AS SELECT * FROM points WHERE run = 2;
DELETE FROM points;
INSERT INTO points SELECT series, time * 1000000, n, level * (1 + random() % 1000 / 1e5), level, level * 0.99,
    level * 1.01, verdict, comparison, 0, setting
    FROM (SELECT series, nights.time, n, verdict, comparison, setting,
          level * (1 + random() % 1000 / 5e5) * iif(series % 10 = 0 AND n < series % {RUN_COUNT}, 0.8, 1) AS level
          FROM last CROSS JOIN nights);
INSERT INTO jobs SELECT NULL, over, job FROM later CROSS JOIN jobs WHERE id = 2;
INSERT INTO job_log SELECT n, line FROM later CROSS JOIN job_log WHERE job = 2;
INSERT INTO messages SELECT NULL, message FROM later CROSS JOIN messages WHERE id = 1;
INSERT INTO searches SELECT NULL, key, finished, finding FROM nights CROSS JOIN searches, (VALUES (1), (2));
INSERT INTO regressions SELECT NULL, suite, reached, 0, harm, json_set(head, '$.state', reached), cases
    FROM (SELECT iif(n > 340, 'triaged', 'accepted') AS reached FROM nights)
    CROSS JOIN regressions, (VALUES (1), (2)) WHERE id = 1;
PRAGMA journal_mode = WAL;
"""


class Service:
    def __init__(self, directory: Path, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        self.directory, self.pid = directory, process.pid
        self.address = json.loads(process.stdout.readline())["listen"]

    def send_request(self, path: str, body: object = None) -> bytes:
        with contextlib.closing(http.client.HTTPConnection(self.address)) as connection:
            method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, text, {"Authorization": f"Bearer {TOKEN}"})
            response = connection.getresponse()
            content = response.read()
        if response.status >= 300:
            sys.exit(f"{path}: {response.status} {content[:500]!r}")
        return content

    def start_suite_job(self, benchmarks: int, run_number: int) -> Callable[[], bool]:
        """Changes every build, so that every cell is timed again. The returned function is true while the job runs."""
        (self.directory / "bench.c").write_text(
            f"#define BENCHMARKS {benchmarks}\n#define NIGHT {run_number}\n{PROGRAM}"
        )
        job_id = json.loads(self.send_request("/api/jobs", {"suite": "year"}))["job"]

        def is_running() -> bool:
            job = json.loads(self.send_request(f"/api/jobs/{job_id}"))
            if job["error"]:
                sys.exit(job["error"])
            return job["ended"] is None

        return is_running

    def run_suite_job(self, benchmarks: int, run_number: int) -> None:
        is_running = self.start_suite_job(benchmarks, run_number)
        while is_running():
            time.sleep(0.2)

    def get_peak_mb(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return round(int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)


@contextlib.contextmanager
def start_service(binary: Path, directory: Path) -> Iterator[Service]:
    command = [str(binary), "serve", "--json", "--listen", "127.0.0.1:0", "--config", "nightly.yaml"]
    with (
        (directory.parent / "service.log").open("a") as log,
        subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            yield Service(directory, process)
        finally:
            process.terminate()


def create_year_store(binary: Path, directory: Path, benchmarks: int) -> None:
    suite = {
        "name": "year",
        "workloads": [{"name": f"app{n}", "sources": ["bench.c"]} for n in range(WORKLOADS)],
        "matrix": {"toolchains": ["gcc"], "flags": {f"set{n}": f"-DFLAGS={n}" for n in range(FLAGS)}},
    }
    directory.mkdir()
    (directory / "bench.c").touch()
    (directory / "perfbisect.yaml").write_text(json.dumps(suite))
    (directory / "nightly.yaml").write_text("suites: [{target: ., search: false}]\n")
    with start_service(binary, directory) as service:
        service.run_suite_job(benchmarks, 1)
        service.run_suite_job(benchmarks, 2)
    explain = [str(binary), "explain", str(EXAMPLE), "--good=vectors", "--bad=scalar", "--quiet"]
    subprocess.run(explain, check=True, stdout=subprocess.DEVNULL)
    with contextlib.closing(sqlite3.connect(directory.parent / "store" / "results.db")) as database:
        database.executescript(YEAR_SQL)
    with start_service(binary, directory) as service:
        service.run_suite_job(benchmarks, 3)


def time_requests(service: Service, counts: dict[str, int], times: dict[str, list[float]]) -> None:
    pages = [
        "/",
        "/runs",
        "/runs/{run}",
        "/runs/{run}?verdict=regressed&q=kernel",
        "/runs/{run}/cell?workload=app7&label=gcc/set1",
        "/comparisons/{comparisons}",
        "/series",
        "/series?q=app7+kernel&changed=true",
        "/series?page=15",
        "/series/{series}",
        "/searches",
        "/searches/{searches}",
        "/regressions",
        "/regressions/{regressions}",
        "/jobs",
        "/jobs/{jobs}",
    ]
    requests: list[tuple[str, object]] = [(prefix + page, None) for page in pages for prefix in ("", "/api")]
    requests += [("/feed.atom", None), ("/healthz", None), ("/searches/1/report", None)]
    for path, body in [*requests, ("/api/regressions/{regressions}", {"note": "Seen"})]:
        ids = {name: random.randint(1, count) for name, count in counts.items()}
        started = time.perf_counter()
        service.send_request(path.format(run=random.randint(2, RUN_COUNT), **ids), body)
        times[("POST " if body else "") + path].append(1000 * (time.perf_counter() - started))


def time_command_ms(binary: Path, args: list[str]) -> float:
    started = time.perf_counter()
    process = subprocess.run([binary, *args], stdout=subprocess.DEVNULL, check=False)
    assert process.returncode < 2, args
    return 1000 * (time.perf_counter() - started)


def measure_dashboard(binary: Path, scratch: Path, series: int, rounds: int) -> dict[str, Any]:
    directory, database = scratch / "suite", scratch / "store" / "results.db"
    benchmarks = series // (WORKLOADS * FLAGS)
    os.environ.update(PERFBISECT_STORE=str(database.parent), PERFBISECT_TOKEN=TOKEN)
    if not directory.exists():
        create_year_store(binary, directory, benchmarks)
    with contextlib.closing(sqlite3.connect(database)) as store:
        tables = ["comparisons", "series", "searches", "regressions", "jobs"]
        counts = {table: store.execute(f"SELECT max(id) FROM {table}").fetchone()[0] for table in tables}
    report: dict[str, Any] = {**counts, "database_mb": round(database.stat().st_size / 1e6)}
    report["command_ms"] = {
        " ".join(args): round(statistics.median(time_command_ms(binary, args) for _ in range(9)), 1)
        for args in (["show"], ["show", "200"], ["show", "200", "--json"], ["history"])
    }
    with start_service(binary, directory) as service:
        for phase in ("at_rest", "while_a_job_writes"):
            times: dict[str, list[float]] = collections.defaultdict(list)
            while len(times["/"]) < rounds:
                # Each job is measured until it ends, when it writes most.
                is_busy = phase != "at_rest" and service.start_suite_job(benchmarks, random.randrange(4, 10**9))
                time_requests(service, counts, times)
                while is_busy and is_busy():
                    time_requests(service, counts, times)
            p95 = {path: round(sorted(durations)[int(0.95 * len(durations))], 1) for path, durations in times.items()}
            slowest_first = dict(sorted(p95.items(), key=lambda pair: -pair[1]))
            report[phase] = {"rounds": len(times["/"]), "peak_mb": service.get_peak_mb(), "p95_ms": slowest_first}
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of perfbisect")
    parser.add_argument("--series", type=int, default=TARGET_SERIES, help="20000 needs 12 GB of disk")
    parser.add_argument("--rounds", type=int, default=60, help="the minimum number of requests to each URL")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the store for reuse")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.keep or Path(temporary)).resolve()
        scratch.mkdir(exist_ok=True)
        report = measure_dashboard(options.binary.resolve(), scratch, options.series, options.rounds)
    print(json.dumps(report, indent=1))
    phases = [report["at_rest"], report["while_a_job_writes"]]
    missed = any(phase["peak_mb"] > TARGET_MB or max(phase["p95_ms"].values()) > TARGET_MS for phase in phases)
    sys.exit(int(missed and options.series <= TARGET_SERIES))


if __name__ == "__main__":
    main()
