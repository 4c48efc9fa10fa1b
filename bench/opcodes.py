#!/usr/bin/env python3
"""Counts, with the `ncu` on PATH, which machine instructions `assay bench pipes` executes.

LIST has one opcode at the start of each line, such as those that a training step executes; a line
that begins otherwise, as a header does, is passed over. Prints the pipes that execute each, and
exits 1 if fewer than --least of them are executed.
"""

import argparse
import collections
import csv
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

METRIC = "sass__inst_executed_per_opcode"


def profile(assay: str, pipes: str) -> list[str]:
    """The lines of the profiler's table."""
    if not shutil.which("ncu"):
        sys.exit("ncu was not found")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "ncu.csv")
        ncu = ["ncu", "--target-processes=all", "--csv"]
        ncu += ["--kernel-id=::regex:^pipes_:2"]  # the second launch of each, its first long one
        ncu += [f"--metrics={METRIC}", "--print-metric-instances=details", f"--log-file={log}"]
        ncu += ["--clock-control=none", "--cache-control=none"]
        bench = [assay, "bench", "pipes", f"--pipes={pipes}", "--devices=0", "--force"]
        bench += ["--length=20us", "--launches=1", "--timeout=10m"]
        done = subprocess.run([*ncu, *bench], capture_output=True, text=True, check=False)
        table = log.read_text() if log.exists() else ""
    rows = [line for line in table.splitlines() if line.startswith('"')]
    if not rows:
        sys.exit(f"ncu exited with {done.returncode}:\n{table}{done.stdout}{done.stderr}")
    if done.returncode != 0:
        print(done.stdout.partition("\n")[0], file=sys.stderr)  # the verdict
    return rows


def executed(table: list[str]) -> dict[str, set[str]]:
    """The pipes that executed each opcode."""
    pipes = collections.defaultdict(set)
    for row in csv.DictReader(table):
        for opcode in re.findall(r"([A-Z][A-Z0-9_]*): [1-9]", row["Metric Value"]):
            pipes[opcode].add(row["Kernel Name"].removeprefix("pipes_"))
    return pipes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, metavar="LIST")
    parser.add_argument("--assay", default="build/assay")
    parser.add_argument("--pipes", default="all")
    parser.add_argument("--least", type=int, help="the default is all of them")
    args = parser.parse_args()
    text = args.list.read_text(encoding="utf-8-sig")
    wanted = list(dict.fromkeys(re.findall(r"^[A-Z][A-Z0-9_]*\b", text, flags=re.M)))
    if not wanted:
        parser.error(f"{args.list} has no line that begins with an opcode, such as FFMA")
    found = executed(profile(args.assay, args.pipes))
    for opcode in wanted:
        pipes = sorted(found.get(opcode, ["NOT EXECUTED"]))
        print(f"{opcode:14} {' '.join(pipes) if len(pipes) <= 6 else f'{len(pipes)} pipes'}")
    count = sum(opcode in found for opcode in wanted)
    print(f"{count} of {len(wanted)} are executed, and {len(found) - count} others")
    return int(count < (len(wanted) if args.least is None else args.least))


if __name__ == "__main__":
    sys.exit(main())
