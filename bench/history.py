#!/usr/bin/env python3
"""Makes up a year of weekly runs of a fleet, in which one card's memory bandwidth falls by 0.5% a
week at the end, and prints what `assay history` finds, with its time and peak memory.

Each run is a copy of TEMPLATE, the results of a healthy node, with noise like that of real cards.
"""

import argparse
import json
import math
import os
import random
import subprocess
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

Record = dict[str, Any]

WEEK = 7 * 86400
BAD_NODE, BAD_PART = 7, "gpu3"
# A deviation between runs, and how much slower the end of the year is.
NOISE = {"hbm": (0.002, 0), "memtest": (0.002, 0), "gemm": (0.008, 0.03), "burn": (0.008, 0.04)}
NOISE |= {"train": (0.005, 0.03), "launch": (0.01, 0)}
OTHER_NOISE = (0.003, 0)
DIPS = 0.002  # the share of figures that are up to six deviations low


def is_speed(record: Record) -> bool:
    unit = record.get("unit", "")
    rate = "/s" in unit or "OPS" in unit or unit in ("ns", "us", "ms")
    return rate and "better" in record and record["bench"] not in ("health", "telemetry")


class Node:
    def __init__(self, template: list[Record], number: int, options: argparse.Namespace) -> None:
        self.number, self.options = number, options
        self.rng = random.Random(options.seed * 1000 + number)
        self.template = template
        self.lines = []  # each without its closing brace, and a speed without its value
        self.feels = {}  # how much of the season each part feels
        for record in template[1:]:
            fixed = {k: v for k, v in record.items() if k not in ("node", "run", "time")}
            for key in ("uuid", "serial"):
                if key in fixed:
                    fixed[key] += f"{number:04}"
            if is_speed(fixed):
                del fixed["value"]
            self.lines.append(json.dumps(fixed)[:-1])
            self.feels[record.get("part")] = self.rng.gauss(1, 0.2)

    def value(self, record: Record, week: int, updated: bool) -> float:
        noise, season = NOISE.get(record["bench"], OTHER_NOISE)
        loss = noise * (self.rng.gauss(0, 1) + 6 * self.rng.random() * (self.rng.random() < DIPS))
        # The template stands for summer and the slower driver.
        loss -= season * self.feels[record["part"]] * math.cos(math.pi * week / 104) ** 2
        loss -= 0.02 * (not updated and record["bench"] == "gemm")
        if (self.number, record["part"], record["bench"]) == (BAD_NODE, BAD_PART, "hbm"):
            loss += 0.005 * max(0, week - (self.options.weeks - 1 - self.options.falling))
        return float(record["value"]) * (1 - loss if record["better"] == "higher" else 1 + loss)

    def run(self, week: int, start: float) -> str:
        updated = week > self.options.weeks // 2 + self.number % 6
        names = {"node": f"n{self.number:03}", "run": f"week{week}"}
        header = self.template[0] | names | {"time": start}
        header["start"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(start))
        header["versions"] = {"driver": "590.44.01" if updated else "580.65.06"}
        lines, tail = [json.dumps(header)], json.dumps(names)[1:]
        for record, line in zip(self.template[1:], self.lines, strict=True):
            more = f'"time": {start + 900}, ' if "time" in record else ""
            if is_speed(record):
                more = f'"value": {self.value(record, week, updated):.6g}, '
            lines.append(f"{line}, {more}{tail}")
        return "\n".join(lines) + "\n"


def write_year(folder: Path, options: argparse.Namespace) -> int:
    template = [json.loads(line) for line in options.template.read_text().splitlines()]
    first, size = time.time() - options.weeks * WEEK, 0
    for number in range(options.nodes):
        node = Node(template, number, options)
        for week in range(options.weeks):
            text = node.run(week, first + week * WEEK + 60 * number).encode()
            size += len(text)
            path = folder / f"week{week:02}" / f"n{number:03}.jsonl.gz"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(zlib.compress(text, 1, wbits=31))
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("template", type=Path)
    parser.add_argument("--assay", default="build/assay")
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--weeks", type=int, default=52)
    parser.add_argument("--falling", type=int, default=3, help="for how many weeks it has fallen")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="leave the runs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, report = options.keep or Path(scratch, "runs"), Path(scratch, "report.json")
        size = write_year(folder, options)
        child = subprocess.Popen([options.assay, "history", folder, "-o", report])
        usage = os.wait4(child.pid, 0)[2]
        document = json.loads(report.read_text())
    print(f"{document['runs']} runs, {size / 1e9:.2f} GB, {document['speeds_followed']} speeds")
    print(f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss * 1024e-6:.0f} MB")
    flagged = [node for node in document["nodes"] if node["verdict"] != "PASS"]
    for node in flagged:
        for found in node["findings"]:
            if found["status"] != "INFO":
                print(node["node"], found["part"], found["status"], found["message"])
    print(sum(node["node"] != f"n{BAD_NODE:03}" for node in flagged), "healthy nodes flagged")


if __name__ == "__main__":
    main()
