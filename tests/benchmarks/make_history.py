#!/usr/bin/env python3
"""Create a git history of a small C project with one planted slowdown.

good..bad holds COMMITS commits. With --slowdown 0 nothing is planted, and culprit, file and
function are null. The same seed gives the same history, whatever the slowdown, up to the culprit.
"""

import argparse
import json
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

NAMES = "arena buffer cache codec config digest filter graph index lexer queue route store table token".split()  # noqa: SIM905
MESSAGES = ["tidy up", "simplify", "address review", "adjust constants", "small cleanup", "clarify"]
HOT_MODULES = 4
COLD_FUNCTIONS = 18  # per module; sets the build time
TOTAL_STEPS = 33_000_000  # over all hot functions; sets the run time
STEP = "h = (h ^ (h >> 29) ^ i) * 0x9e3779b97f4a7c15u;"
MAKEFILE = """CFLAGS ?= -O2
OBJS := $(patsubst %.c,%.o,$(sort $(wildcard src/*.c)))

app: $(OBJS)
\t$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(OBJS)

%.o: %.c src/app.h
\t$(CC) $(CFLAGS) -c -o $@ $<

clean:
\trm -f app $(OBJS)

.PHONY: clean
"""


@dataclass
class Module:
    """One translation unit: *_init is cheap, *_run may be hot, *_op<N> are never executed."""

    name: str
    steps: int
    cold: list[tuple[int, int]]  # (constant, statement count) per function
    cheap: int = 8
    audit: int = 16  # steps whose result stays out of the checksum
    note: int = 0
    salt: int = 1  # changes the code of *_run, but neither its speed nor its result

    def generate_source(self) -> str:
        text = f'/* {self.name}: see design note {self.note}. */\n#include "app.h"\n'
        for n, (constant, size) in enumerate(self.cold):
            text += f"\nuint64_t {self.name}_op{n}(uint64_t *v, size_t n) {{\n    uint64_t a = {constant};\n"
            text += "    for (size_t i = 0; i < n; i++) {\n"
            for k in range(size):
                text += f"        if (v[i] % {k + 3} == 1) a += v[(i + {k}) % n] >> {k + 1};"
                text += f" else v[i] ^= a * {constant + k};\n"
            text += "    }\n    return a;\n}\n"
        text += f"\nvoid {self.name}_init(void) {{\n"
        text += "".join(f"    stats += stats >> {k + 1} ^ {self.cheap};\n" for k in range(1 + self.cheap % 5))
        text += f"}}\n\nuint64_t {self.name}_run(uint64_t h) {{\n    stats = h ^ {self.salt};\n"
        text += f"    for (uint64_t i = 0; i < {self.steps}; i++) {STEP}\n    uint64_t result = h;\n"
        text += f"    for (uint64_t i = 0; i < {self.audit}; i++) {STEP}\n"
        return text + "    stats = h;\n    return result;\n}\n"


def generate_initial_files(modules: list[Module]) -> dict[str, str]:
    header = "#pragma once\n#include <stddef.h>\n#include <stdint.h>\n\nextern volatile uint64_t stats;\n"
    header += "".join(f"void {n}_init(void);\nuint64_t {n}_run(uint64_t h);\n" for n in NAMES)
    main_c = '#include <stdio.h>\n#include "app.h"\n\nvolatile uint64_t stats;\n\n'
    main_c += "int main(void) {\n    uint64_t h = 1;\n"
    main_c += "".join(f"    {n}_init();\n    h = {n}_run(h);\n" for n in NAMES)
    main_c += '    printf("checksum=%llu\\n", (unsigned long long)h);\n    return 0;\n}\n'
    files = {"Makefile": MAKEFILE, ".gitignore": "*.o\n/app\n", "src/app.h": header, "src/main.c": main_c}
    return files | {f"src/{m.name}.c": m.generate_source() for m in modules}


def apply_neutral_change(rng: random.Random, module: Module) -> dict[str, str]:
    """Apply a change that does not affect the run time; return the changed file."""
    kind = rng.random()
    if kind < 0.20:
        return {f"docs/{module.name}.md": f"# {module.name}\n\nSee issue {rng.randrange(10**6)}.\n"}
    if kind < 0.35:
        module.note += 1
    elif kind < 0.80:
        n = rng.randrange(COLD_FUNCTIONS)
        module.cold[n] = (module.cold[n][0] + rng.randint(1, 99), rng.randint(4, 12))
    else:
        module.cheap += rng.randint(1, 9)
    return {f"src/{module.name}.c": module.generate_source()}


def format_commit(number: int, message: str, files: dict[str, str]) -> str:
    """One commit in git fast-import syntax (all text is ASCII, so len() counts bytes)."""
    text = f"commit refs/heads/main\ncommitter Dev <dev@example.com> {1_700_000_000 + 3600 * number} +0000\n"
    text += f"data {len(message)}\n{message}\n"
    return text + "".join(f"M 100644 inline {p}\ndata {len(body)}\n{body}\n" for p, body in files.items())


def make_history(
    repo: Path, seed: int, commits: int, slowdown: float, broken: float, decoys: int
) -> dict[str, str | None]:
    rng = random.Random(seed)
    modules = [
        Module(name, 64, [(rng.randint(3, 999), rng.randint(4, 12)) for _ in range(COLD_FUNCTIONS)]) for name in NAMES
    ]
    hot = rng.sample(modules, HOT_MODULES)
    for module in hot:
        module.steps = TOTAL_STEPS // HOT_MODULES
    position, slowed_module = rng.randint(1, commits), rng.choice(hot)
    breakable = [n for n in range(1, commits) if n not in (position - 1, position)]
    breaks = set(random.Random(f"broken {seed}").sample(breakable, min(len(breakable), round(broken * commits))))
    decoy_commits = set(random.Random(f"decoys {seed}").sample(breakable, min(len(breakable), decoys)))

    stream = [format_commit(0, "Initial import", generate_initial_files(modules))]
    repair: dict[str, str] = {}
    for number in range(1, commits + 1):
        module = slowed_module if number == position or number in decoy_commits else rng.choice(modules)
        if number == position and slowdown > 0:
            module.audit += round(slowdown * TOTAL_STEPS)
            files = {f"src/{module.name}.c": module.generate_source()}
        elif number in decoy_commits:
            module.salt += 1
            files = repair | {f"src/{module.name}.c": module.generate_source()}
        else:
            files = repair | apply_neutral_change(rng, module)
        repair = {}
        if number in breaks:  # the next commit repairs it
            path = f"src/{module.name}.c"
            repair = {path: module.generate_source()}
            files[path] = module.generate_source() + f"\nint {module.name}_limit = LIMIT_{number};\n"
        stream.append(format_commit(number, f"{module.name}: {rng.choice(MESSAGES)}", files))

    def run_git(*args: str, stdin: str = "") -> str:
        command = ["git", "-C", str(repo), *args]
        return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout

    repo.mkdir(parents=True, exist_ok=True)
    run_git("init", "--quiet", "--initial-branch=main")
    run_git("fast-import", "--quiet", stdin="".join(stream))
    run_git("reset", "--quiet", "--hard")
    shas = run_git("rev-list", "--reverse", "main").split()
    planted = {
        "culprit": shas[position],
        "file": f"src/{slowed_module.name}.c",
        "function": f"{slowed_module.name}_run",
    }
    return {"good": shas[0], "bad": shas[-1], **{k: v if slowdown > 0 else None for k, v in planted.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, help="new or empty directory")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--commits", type=int, default=256)
    parser.add_argument("--slowdown", type=float, default=0.10, help="0.10 is 10%% slower; 0 plants nothing")
    parser.add_argument("--broken", type=float, default=0.0, help="share of commits that do not compile")
    parser.add_argument("--decoys", type=int, default=0, help="harmless edits to the function that slows")
    args = parser.parse_args()
    if args.commits < 1 or args.slowdown < 0 or args.decoys < 0 or not 0 <= args.broken <= 1:
        parser.error("need --commits >= 1, --slowdown >= 0, --decoys >= 0 and 0 <= --broken <= 1")
    if args.dir.exists() and (not args.dir.is_dir() or any(args.dir.iterdir())):
        parser.error(f"{args.dir} is not an empty directory")
    print(json.dumps(make_history(args.dir, args.seed, args.commits, args.slowdown, args.broken, args.decoys)))


if __name__ == "__main__":
    main()
