#!/usr/bin/env python3
"""Peer: `asv find` on a history of make_history.py, with asv's default sampling.

asv builds each commit with `make -j2`, and its one benchmark runs the program. Creating asv's Python environment is
not timed. `asv` must be on PATH, and its Python must have virtualenv.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

BENCHMARK = """import os
import subprocess


def time_app():
    subprocess.run([os.path.join(os.environ["ASV_ENV_DIR"], "app")], stdout=subprocess.DEVNULL, check=True)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("repo", "good", "bad"):
        parser.add_argument(name)
    args = parser.parse_args()
    # asv looks for a bare name only in its environment. It aborts on a failed build, but skips a failed benchmark.
    config = {
        "version": 1,
        "project": "app",
        "repo": str(Path(args.repo).resolve()),
        "branches": ["main"],
        "environment_type": "virtualenv",
        "build_command": ["/bin/sh -c 'rm -f app; make -j2; true'"],
        "install_command": ["/bin/sh -c 'cp {build_dir}/app {env_dir}/app; true'"],
        "uninstall_command": ["/bin/rm -f {env_dir}/app"],
        "build_cache_size": 0,
    }
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        (directory / "asv.conf.json").write_text(json.dumps(config))
        (directory / "benchmarks").mkdir()
        (directory / "benchmarks/__init__.py").touch()
        (directory / "benchmarks/app.py").write_text(BENCHMARK)

        def run_asv(*asv_args: str, check: bool = True, override_home: bool = True) -> str:
            # asv keeps its description of the machine in the home directory.
            env = os.environ | ({"HOME": scratch} if override_home else {})
            return subprocess.run(
                ["asv", *asv_args], cwd=directory, env=env, capture_output=True, text=True, check=check
            ).stdout

        run_asv("machine", "--yes")
        # It exits 1 also when it succeeds.
        run_asv("setup", check=False, override_home=False)
        start = time.perf_counter()
        # The good commit of these histories is their root, and asv's range must include it.
        output = run_asv("find", args.bad, "app.time_app", check=False)
        seconds = time.perf_counter() - start
    match = re.search(r"Greatest regression found: (\w+)", output)
    resolve = ["git", "-C", args.repo, "rev-parse"]
    culprit = subprocess.check_output([*resolve, match[1]], text=True).strip() if match else None
    print(json.dumps({"culprit": culprit, "seconds": round(seconds, 2)}))


if __name__ == "__main__":
    main()
