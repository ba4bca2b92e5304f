#!/usr/bin/env python3
"""The tests that need an NVIDIA GPU: `python3 tests/gpu/check.py -v`.

They need `perfbisect`, `nvcc` and `ncu` on PATH, and no cargo. Only `Releases` needs a network, for its compilers,
unless $GPU_REGRESSIONS names a bundle of that suite. $PERFBISECT_STORE keeps the results.
"""

import functools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import unittest
import unittest.mock
from pathlib import Path
from typing import Any

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
SUITES = SCRIPT_DIRECTORY.parent.parent / "suites"
SCRATCH = tempfile.TemporaryDirectory()
WORK_DIRECTORY = Path(SCRATCH.name)
PROGRAM = WORK_DIRECTORY / "behaviours"
STORE = os.environ.get("PERFBISECT_STORE", WORK_DIRECTORY / "store")
PROBE: dict[str, str] = {}

sys.path.insert(0, str(SCRIPT_DIRECTORY.parent / "benchmarks"))
from replay import COMMITS, plant_history


def run_perfbisect(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = ["perfbisect", *arguments, "--json", "--store", STORE]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def run_behaviour(line: str, *options: str) -> subprocess.CompletedProcess[str]:
    """`perfbisect run` on behaviours.cu, started by this shell line."""
    # A run may not write to its suite's directory, and `line` may write to WORK_DIRECTORY.
    suite = WORK_DIRECTORY / "behaviours-suite" / "perfbisect.yaml"
    suite.parent.mkdir(exist_ok=True)
    shutil.copy(SCRIPT_DIRECTORY / "behaviours.cu", suite.parent)
    workload = {"name": "behaviours", "sources": ["behaviours.cu"], "run": line}
    suite.write_text(json.dumps({"workloads": [workload], "matrix": {"toolchains": ["nvcc"]}}))
    return run_perfbisect("run", suite, *options)


def get_rows(run: subprocess.CompletedProcess[str]) -> list[dict[str, Any]]:
    assert run.stdout, run.stderr
    rows: list[dict[str, Any]] = json.loads(run.stdout)["comparisons"]
    return rows


def get_kernel_rows(run: subprocess.CompletedProcess[str]) -> list[dict[str, Any]]:
    return [row for row in get_rows(run) if row["scope_kind"] == "kernel"]


def run_search(*arguments: str | Path) -> dict[str, Any]:
    search = run_perfbisect(*arguments)
    assert search.returncode == 0, search.stdout + search.stderr
    finding: dict[str, Any] = json.loads(search.stdout)
    return finding


def get_culprit_names(finding: dict[str, Any], kind: str) -> list[str]:
    return [culprit["name"] for culprit in finding["culprits"] if culprit["kind"] == kind]


def get_counter(row: dict[str, Any], name: str) -> tuple[float, float]:
    return next((entry["baseline"], entry["candidate"]) for entry in row["counters"] if entry["name"] == name)


@functools.cache
def prepare_probe() -> None:
    """Takes the program and the probe's variables from a real run."""
    run = run_behaviour(f"./behaviours plain && cp behaviours {WORK_DIRECTORY} && env > {WORK_DIRECTORY}/env")
    assert run.returncode == 0, run.stdout + run.stderr
    PROBE.update(
        re.findall(
            r"^(CUDA_INJECTION64_PATH|PERFBISECT_CUPTI)=(.*)$", (WORK_DIRECTORY / "env").read_text(), re.MULTILINE
        )
    )


def record_activity(*arguments: str) -> tuple[str, str]:
    """What the probe records of behaviours.cu, and the program's output."""
    with tempfile.TemporaryDirectory() as records:
        env = os.environ | PROBE | {"PERFBISECT_RECORDS": records}
        output = subprocess.check_output([PROGRAM, *arguments], env=env, text=True)
        return "".join(file.read_text() for file in Path(records).iterdir()), output


def run_probed(*arguments: str) -> tuple[int, float, str]:
    """The launches and microseconds that the probe records, and the program's output."""
    record, output = record_activity(*arguments)
    rows = [line.split("\t") for line in record.splitlines() if line.startswith("kernel\t")]
    return sum(int(row[3]) for row in rows), sum(int(row[4]) for row in rows) / 1e3, output


def parse_printed_value(output: str) -> float:
    return float(output.split("=")[1])


class Probe(unittest.TestCase):
    def setUp(self) -> None:
        prepare_probe()

    def test_every_launch_is_recorded(self) -> None:
        for mode in ["plain", "streams", "graph", "children", "unsynchronised", "reset", "fork", "_exit"]:
            with self.subTest(mode):
                self.assertEqual(run_probed(mode, "10")[0], 20 if mode == "children" else 10)

    def test_million_launches_use_bounded_memory(self) -> None:
        (_, _, small_output), (launches, _, large_output) = run_probed("many", "100000"), run_probed("many", "1000000")
        print(
            f"peak memory: {parse_printed_value(small_output)} KiB with 100,000 launches, {parse_printed_value(large_output)} KiB with 1,000,000"
        )
        self.assertEqual(launches, 1_000_000)
        self.assertLess(parse_printed_value(large_output) - parse_printed_value(small_output), 10 * 1024)

    def test_overhead_is_below_one_percent_for_100_us_kernel(self) -> None:
        unprobed, events, recorded = [], [], []
        for _ in range(3):
            unprobed.append(parse_printed_value(subprocess.check_output([PROGRAM, "events", "19000"], text=True)))
            launches, total, output = run_probed("events", "19000")
            events.append(parse_printed_value(output))
            recorded.append(total / launches)
        plain, slowed, recorded_median = map(statistics.median, (unprobed, events, recorded))
        print(f"us a launch: {plain} by events, {slowed} by events under the probe, {recorded_median:.3f} by the probe")
        self.assertLess(max(slowed, recorded_median) / plain, 1.01)

    def test_run_with_missing_launches_fails_despite_exit_code_0(self) -> None:
        cases = {"fault": "ILLEGAL_ADDRESS", "fault-reset": "faulted or never ended", "killed": "was killed"}
        for mode, reason in cases.items():
            with self.subTest(mode):
                run = run_behaviour(f"./behaviours {mode}; true")
                self.assertEqual(run.returncode, 3)
                self.assertIn(reason, run.stdout)

    def test_code_that_the_driver_compiled_is_noted(self) -> None:
        run = run_behaviour("CUDA_FORCE_PTX_JIT=1 ./behaviours plain")
        self.assertIn("compiled device code from PTX", run.stdout)


class Verdicts(unittest.TestCase):
    def run_steady(
        self, *builds: tuple[int, int], options: tuple[str, ...] = ("--counters=none", "--no-replay")
    ) -> list[dict[str, Any]]:
        flags = [f"--flags=-DROUNDS={rounds} -DSALT={salt}" for rounds, salt in builds]
        return get_kernel_rows(
            run_perfbisect("run", SCRIPT_DIRECTORY / "steady.cu", "--toolchains=nvcc", *flags, *options)
        )

    def test_a_slowdown_of_one_and_a_half_percent_is_found(self) -> None:
        rows = self.run_steady((2000, 0), (2030, 0))
        print([(round(row["ratio"], 4), row["pairs"]) for row in rows])
        self.assertEqual([row["verdict"] for row in rows], ["regressed"] * 5)

    def test_different_code_of_equal_speed_is_unchanged(self) -> None:
        rows = self.run_steady(*[(2000, salt) for salt in range(5)])
        print([(round(row["ratio"], 4), row["pairs"]) for row in rows])
        self.assertEqual([row["verdict"] for row in rows], ["unchanged"] * 20)

    def test_samples_on_shared_gpu_are_inconclusive(self) -> None:
        prepare_probe()
        with subprocess.Popen([PROGRAM, "events", "20000000"]) as other_process:
            time.sleep(1)
            flags = ["--flags=-DROUNDS=2000 -DSALT=7", "--flags=-DROUNDS=4000 -DSALT=7"]
            options = ["--toolchains=nvcc", "--budget=1s", "--counters=none"]
            run = run_perfbisect("run", SCRIPT_DIRECTORY / "steady.cu", *options, *flags)
            other_process.kill()
        self.assertEqual(run.returncode, 3)
        self.assertIn("another process used the GPU", run.stdout)


class WholePrograms(unittest.TestCase):
    """The scenarios of timeline.cu. The cells differ in their environment, so one build serves all."""

    def write_suite(self, scenario: str, *levels: int, source: str = "timeline.cu", flags: str = "-O3") -> Path:
        directory = WORK_DIRECTORY / Path(source).stem
        directory.mkdir(exist_ok=True)
        shutil.copy(SCRIPT_DIRECTORY / source, directory)
        cells = {f"level{level}": {"SCENARIO": scenario, "LEVEL": str(level)} for level in levels}
        suite = {"name": scenario, "workloads": [{"sources": [source]}]}
        matrix = {"toolchains": ["nvcc"], "flags": [flags], "env": cells}
        (directory / "perfbisect.yaml").write_text(json.dumps(suite | {"matrix": matrix}))
        return directory

    def run_suite(self, suite: Path, exit_code: int, counters: str = "none") -> dict[str, dict[str, Any]]:
        """The rows by scope."""
        run = run_perfbisect("run", suite, f"--counters={counters}", "--budget=15s")
        # A cell that an earlier test also had is compared with its history too.
        rows = [row for row in get_rows(run) if row["axis"] == "env"]
        print([(row["scope"], row["verdict"], round(row.get("ratio", 0), 3), row["pairs"]) for row in rows])
        self.assertEqual(run.returncode, exit_code, rows)
        return {row["scope"]: row for row in rows}

    def test_less_overlap_is_a_device_regression_and_no_kernel_gain(self) -> None:
        rows = self.run_suite(self.write_suite("streams", 8, 1), 1)
        self.assertEqual((rows["device"]["verdict"], rows["iterate"]["verdict"]), ("regressed", "inconclusive"))
        self.assertIn("its overlap changed", str(rows["iterate"]["notes"]))

    def test_more_overlap_is_no_kernel_regression(self) -> None:
        self.assertEqual(self.run_suite(self.write_suite("streams", 1, 8), 0)["device"]["verdict"], "improved")

    def test_added_copies_are_a_device_regression_that_explain_names(self) -> None:
        rows = self.run_suite(self.write_suite("copies", 1, 40), 1)
        self.assertEqual((rows["device"]["verdict"], rows["iterate"]["verdict"]), ("regressed", "unchanged"))
        self.assertEqual(get_counter(rows["device"], "device_to_device_from_16MiB"), (1, 40))
        self.assertEqual(get_counter(rows["device"], "memset_bytes"), (2**27, 40 * 2**27))
        explanation = run_perfbisect("explain", f"--comparison={rows['device']['id']}")
        self.assertIn("device_to_device_time rose", explanation.stdout, explanation.stderr)

    def test_a_slower_host_between_launches_is_a_program_regression(self) -> None:
        rows = self.run_suite(self.write_suite("host", 0, 80), 1)
        self.assertEqual((rows["program"]["verdict"], rows["device"]["verdict"]), ("regressed", "unchanged"))
        self.assertGreater(get_counter(rows["device"], "idle_time")[1], 0.08)

    def test_a_tiny_kernel_sets_the_exit_code_only_if_it_clearly_regressed(self) -> None:
        rows = self.run_suite(self.write_suite("tiny", 1, 2), 0)
        self.assertLess(rows["tiny"]["weight"], 0.001)
        self.assertLessEqual(rows["tiny"]["pairs"], 12)
        self.assertIn("the threshold was raised to 10.0%", str(rows["tiny"]["notes"]))
        self.assertEqual(self.run_suite(self.write_suite("tiny", 1, 300), 1)["tiny"]["verdict"], "regressed")

    def test_counters_skip_warm_up_launches(self) -> None:
        with unittest.mock.patch.dict(os.environ, LC_ALL="de_DE.UTF-8"):
            row = self.run_suite(self.write_suite("warm-up", 1, 33), 1, counters="changed")["gather"]
        self.assertEqual([round(value, 1) for value in get_counter(row, "gld_efficiency")], [100, 12.5])
        self.assertGreater(min(get_counter(row, "inst_executed")), 1e7)

    def test_a_rejected_launch_fails_with_its_error(self) -> None:
        for block_size, error in [(1024, "LAUNCH_OUT_OF_RESOURCES"), (2048, "INVALID_VALUE")]:
            with self.subTest(block_size):
                [row] = self.run_suite(self.write_suite("block-size", 512, block_size), 3).values()
                self.assertEqual(row["verdict"], "failed")
                self.assertIn(f"launches of wide failed with CUDA_ERROR_{error}", row["notes"][0])

    def test_a_graph_launched_from_the_device_counts_as_device_time(self) -> None:
        suite = self.write_suite("graph", 500_000, 1_000_000, source="device_graph.cu", flags="-O3 -rdc=true")
        self.assertAlmostEqual(self.run_suite(suite, 1)["device"]["ratio"], 2, delta=0.1)

    def test_device_uuid_is_recorded(self) -> None:
        prepare_probe()
        [gpu] = json.loads(run_behaviour("./behaviours plain").stdout)["machine"]["gpus"]
        self.assertIn(f"device\t{gpu['uuid'][4:].replace('-', '')}\n", record_activity("plain")[0])


class Replay(unittest.TestCase):
    BUILDS = ("-DROUNDS=2000", "-DROUNDS=3000", "-DROUNDS=2000 -DSTEP=2", "-DROUNDS=2000 -DBIAS=1000000000000")

    @classmethod
    def setUpClass(cls) -> None:
        nvcc: list[str | Path] = ["nvcc", "-arch=native", SCRIPT_DIRECTORY / "replayed.cu", "-o"]
        builds = [subprocess.Popen([*nvcc, WORK_DIRECTORY / "replayed", cls.BUILDS[0]])]
        for build, flags in enumerate(cls.BUILDS):
            builds.append(subprocess.Popen([*nvcc, WORK_DIRECTORY / f"{build}.cubin", "-cubin", *flags.split()]))
        prepare_probe()
        assert not any(build.wait() for build in builds)

    def run_replay(self, mode: str, builds: int) -> tuple[list[list[str]], str]:
        """The probe's log for one launch under the first few builds, and the program's output."""
        codes = "".join(f"code\tcount\t{build}\tcount\t{WORK_DIRECTORY}/{build}.cubin\n" for build in range(builds))
        (WORK_DIRECTORY / "plan").write_text(f"budget\t10\n{codes}launch\tcount\t1024x1x1,256x1x1,0\t2\t0\t5\tshort\n")
        with tempfile.TemporaryDirectory() as records:
            env = (
                os.environ | PROBE | {"PERFBISECT_RECORDS": records, "PERFBISECT_REPLAY": str(WORK_DIRECTORY / "plan")}
            )
            run = subprocess.run(
                [WORK_DIRECTORY / "replayed", mode], env=env, text=True, capture_output=True, timeout=20, check=False
            )
            [log] = Path(records).glob("*.replay")
            return sorted(line.split("\t") for line in log.read_text().splitlines()), run.stdout

    def test_builds_are_timed_and_checked_and_the_result_is_intact(self) -> None:
        log, output = self.run_replay("plain", 3)
        print(log)
        self.assertEqual((log.pop(0), len(log), output), (["end"], 3, "counted=8\n"))
        original, slower, other = (statistics.median(map(int, line[4].split(","))) for line in log)
        self.assertAlmostEqual(slower / original, 1.5, delta=0.05)
        self.assertAlmostEqual(other / original, 1, delta=0.01)
        self.assertEqual(log[0][3], log[1][3])
        self.assertNotEqual(log[0][3], log[2][3])

    def test_unrestorable_state_prevents_replay(self) -> None:
        reasons = {"managed": "managed", "mapped": "host memory", "pool": "pooled", "texture": "textures"}
        reasons |= {"graph": "graphs", "waits": "wait for the host", "reset": "contexts", "large": "cannot be copied"}
        for mode, reason in reasons.items():
            with self.subTest(mode):
                [[kind, actual_reason]], output = self.run_replay(mode, 2)
                self.assertEqual((kind, output), ("refused", "counted=8\n"))
                self.assertIn(reason, actual_reason)

    def test_fault_disables_replay_only_for_that_build(self) -> None:
        flags = [f"--flags={self.BUILDS[build]}" for build in (0, 1, 3)]
        run = run_perfbisect("run", SCRIPT_DIRECTORY / "replayed.cu", "--toolchains=nvcc", "--counters=none", *flags)
        slower, faulted = get_kernel_rows(run)
        self.assertIn("ILLEGAL_ADDRESS", str(faulted["notes"]))
        self.assertEqual((slower["verdict"], slower["pairs"] < 4), ("regressed", True))
        self.assertEqual((faulted["verdict"], "replayed" in faulted), ("unchanged", False))

    def test_kernel_with_device_variables_is_not_replayed(self) -> None:
        for state in ["__device__", "__constant__"]:
            with self.subTest(state):
                flags = [f"--flags={build} -DSTATE={state}" for build in self.BUILDS[:2]]
                [row] = get_kernel_rows(
                    run_perfbisect(
                        "run", SCRIPT_DIRECTORY / "replayed.cu", "--toolchains=nvcc", "--counters=none", *flags
                    )
                )
                self.assertEqual((row["verdict"], "replayed" in row), ("regressed", False))
                self.assertIn("not replayed: its file has `__device__`", str(row["notes"]))

    def test_launch_queued_behind_host_wait_is_not_replayed(self) -> None:
        workload: dict[str, Any] = {
            "sources": ["replayed.cu"],
            "dir": str(SCRIPT_DIRECTORY),
            "run": "./replayed queued",
        }
        workload |= {"env": {"CUDA_DEVICE_MAX_CONNECTIONS": "8"}}
        matrix = {"toolchains": ["nvcc"], "flags": self.BUILDS[:2]}
        (WORK_DIRECTORY / "queued.yaml").write_text(json.dumps({"workloads": [workload], "matrix": matrix}))
        run = run_perfbisect("run", WORK_DIRECTORY / "queued.yaml", "--counters=none", "--scope=count")
        [row] = get_kernel_rows(run)
        self.assertIn("may wait for the host", str(row["notes"]))
        self.assertEqual((row["verdict"], "replayed" in row), ("regressed", False))

    def test_different_code_of_equal_speed_is_unchanged(self) -> None:
        flags = [f"--flags=-DROUNDS=2000 -DSALT={salt}" for salt in range(21)]
        slower = "--flags=-DROUNDS=2030 -DSALT=0"
        rows = get_kernel_rows(
            run_perfbisect(
                "run", SCRIPT_DIRECTORY / "steady.cu", "--toolchains=nvcc", "--counters=none", *flags, slower
            )
        )
        print(sorted((round(row["replayed"], 4), row["pairs"]) for row in rows))
        self.assertEqual([row["verdict"] for row in rows], ["regressed"] * 5 + ["unchanged"] * 100)


class Searches(unittest.TestCase):
    def test_flags_finds_the_register_cap(self) -> None:
        harmless = [f"-DUNUSED_{number}" for number in range(18)]
        harmless += ["-lineinfo", "--restrict", "-std=c++17", "--ftz=true", "--prec-div=false", "--prec-sqrt=false"]
        harmless += ["--fmad=false", "--extended-lambda", "--expt-relaxed-constexpr", "--extra-device-vectorization"]
        harmless += ["-Xcompiler -Wall", "-Xptxas --warn-on-spills"]
        bad = " ".join([*harmless[:21], "-maxrregcount=32", *harmless[21:]])
        finding = run_search(
            "bisect", "flags", SCRIPT_DIRECTORY / "hungry.cu", "--toolchain=nvcc", "--good=-O3", f"--bad=-O3 {bad}"
        )
        self.assertEqual(get_culprit_names(finding, "flag"), ["-maxrregcount=32"])

    def test_commits_and_edits_find_a_slower_kernel_by_replay(self) -> None:
        (WORK_DIRECTORY / "history").mkdir()
        planted = plant_history(WORK_DIRECTORY / "history", launches=10, seed=1)
        for kind, culprit in zip(["commit", "edit"], planted, strict=True):
            with self.subTest(kind):
                finding = run_search("bisect", f"{kind}s", WORK_DIRECTORY / "history", f"--good=HEAD~{COMMITS}")
                self.assertEqual((finding["scope"], get_culprit_names(finding, kind)), ("stir", [culprit]))
                self.assertIn("replay", [probe["method"] for probe in finding["probes"]])


class Releases(unittest.TestCase):
    """These regressions are those of an H100 or H200."""

    TARGET = os.environ.get("GPU_REGRESSIONS", SUITES / "gpu-regressions")

    def test_the_known_regressions_are_flagged_with_their_counters(self) -> None:
        run = run_perfbisect("run", self.TARGET, "--budget=1s")
        rows = {(row["scope"], row["baseline"], row["candidate"]): row for row in get_kernel_rows(run)}
        known_regressions = [
            ("tile_reduce", "nvcc@12.1", "nvcc@12.4", 1.43),
            ("complex4x4", "nvcc@12.6", "nvcc@12.9", 1.65),
        ]
        known_regressions += [
            ("subwarp_scan", "nvcc@12.1", "nvcc@12.4", 1.30),
            ("switch_divergent", "clang@19", "clang@22", 2.39),
        ]
        for kernel, good, bad, ratio in known_regressions:
            with self.subTest(kernel):
                row = rows[kernel, f"{good}/plain", f"{bad}/plain"]
                counter_names = ["inst_executed", "warp_execution_efficiency", "spill_bytes"]
                print(kernel, row["ratio"], [get_counter(row, name) for name in counter_names])
                self.assertEqual(row["verdict"], "regressed")
                self.assertAlmostEqual(row["ratio"] / ratio, 1, delta=0.03)
        self.assertIn(("cub::DeviceScanKernel", "nvcc@12.9/plain", "nvcc@13.0/plain"), rows)

    def test_versions_finds_the_step(self) -> None:
        endpoints = ["--good=nvcc@12.1", "--bad=nvcc@13.0", "--among=nvcc@12.4,nvcc@12.6,nvcc@12.9"]
        finding = run_search("bisect", "versions", self.TARGET, "--workload=libs", "--scope=tile_reduce", *endpoints)
        # 12.6 adds another 1.7%, which is past the threshold.
        self.assertEqual(get_culprit_names(finding, "version"), ["nvcc@12.4", "nvcc@12.6"])


class Studies(unittest.TestCase):
    def test_the_cliff_is_divergence(self) -> None:
        [row] = get_kernel_rows(run_perfbisect("run", "cliff"))
        executed, efficiency = get_counter(row, "inst_executed"), get_counter(row, "warp_execution_efficiency")
        self.assertEqual(row["verdict"], "regressed")
        self.assertGreater(executed[1] / executed[0], 2)
        self.assertLess(efficiency[1] / efficiency[0], 0.5)

    def test_searches_name_the_cliffs_cause(self) -> None:
        endpoints: list[str | Path] = [SUITES / "cliff", "--toolchain=nvcc", "--good=plain"]
        flags = run_search("bisect", "flags", *endpoints, "--bad=-O3 -lineinfo -DSEED=2 -DCHECK_MEDIA --restrict")
        self.assertEqual(get_culprit_names(flags, "flag"), ["-DCHECK_MEDIA"])
        self.assertIn(
            "divergence", " ".join(run_search("explain", *endpoints, "--bad=checked")["explanation"]["readings"])
        )

    def test_edits_finds_the_cliff_in_a_working_tree(self) -> None:
        directory = Path(shutil.copytree(SUITES / "cliff", WORK_DIRECTORY / "cliff"))
        identity = "-c user.name=test -c user.email=test@example.invalid"
        subprocess.run(
            f"git init -q && git add . && git {identity} commit -qm Start", shell=True, cwd=directory, check=True
        )
        source = (directory / "transport.cu").read_text()
        for old, new in [("SEED 1", "SEED 2"), ("#ifdef CHECK_MEDIA", "#if 1"), ("p.weight < .1f", "p.weight < .099f")]:
            source = source.replace(old, new)
        (directory / "transport.cu").write_text(source)
        finding = run_search("bisect", "edits", directory, "--toolchain=nvcc", "--good=HEAD")
        self.assertEqual(get_culprit_names(finding, "edit"), [f"transport.cu:{source.splitlines().index('#if 1') + 1}"])

    def test_explain_offers_device_lto(self) -> None:
        endpoints = ["--toolchain=nvcc", "--good=whole", "--bad=separate"]
        self.assertEqual(
            run_search("explain", SUITES / "separate-compilation", *endpoints)["remedies"][0]["flags"], "-dlto"
        )

    def test_separate_compilation_uses_local_memory_unless_lto(self) -> None:
        separate, lto = get_kernel_rows(run_perfbisect("run", SUITES / "separate-compilation", "--toolchains=nvcc"))
        whole, loads = get_counter(separate, "local_load_requests")
        self.assertEqual((separate["verdict"], whole), ("regressed", 0))
        self.assertGreater(loads, 1e6)
        self.assertLess(lto["ratio"], 1.05)


if __name__ == "__main__":
    unittest.main()
