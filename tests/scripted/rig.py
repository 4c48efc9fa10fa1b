"""Runs assay-scripted from pytest. scripted.c describes the probes and their acts."""

import json
import os
import subprocess
import time
from pathlib import Path

from conftest import run_program

LIMITS = "limits: [{metric: probe*/*, min: 50, source: test}]\n"


def step(bench, do=None, **keys):
    return {"bench": bench, **({"options": {"do": do}} if do else {}), **keys}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Rig:
    def __init__(self, build, folder):
        self.program = build / "tests" / "assay-scripted"
        self.folder = folder
        self.results = folder / "out" / "results.jsonl"
        (folder / "limits.yaml").write_text(LIMITS)

    def prepare(self, steps, args, gpus, env):
        (self.folder / "suite.yaml").write_text(json.dumps({"steps": steps}))
        gpus = [{}] * gpus if isinstance(gpus, int) else gpus
        env = {"SCRIPTED_GPUS": gpus if isinstance(gpus, str) else json.dumps(gpus), **(env or {})}
        common = ["run", "suite.yaml", "-o", "out", "--limits", "limits.yaml", "--format", "json"]
        return [*common, *args], env

    def run(self, steps, *args, gpus=2, env=None, **options):
        args, env = self.prepare(steps, args, gpus, env)
        return run_program(self.program, args, self.folder, env=env, **options)

    def start(self, steps, *args, gpus=2, env=None, **options):
        args, env = self.prepare(steps, args, gpus, env)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        return subprocess.Popen(
            [self.program, *args], cwd=self.folder, env={**os.environ, **env}, **options
        )

    def records(self, type_, **wanted):
        lines = self.results.read_text().split("\n")[:-1] if self.results.exists() else []
        wanted["type"] = type_
        return [r for r in map(json.loads, lines) if wanted.items() <= r.items()]

    def outcomes(self, bench):
        return {r["part"]: r["status"] for r in self.records("outcome", bench=bench)}

    def reason(self, bench, part):
        return self.records("outcome", bench=bench, part=part)[-1]["reason"]

    def starts(self, **wanted):
        return self.records("trace", at="start", **wanted)

    def strays(self):
        return {r["pid"] for r in self.starts() if is_running(r["pid"])}

    def check_whole(self):
        """Every planned entry has its outcome, the file has its end, and no worker is left."""
        plan = self.records("run")[0]["plan"]
        closed = {r.get("step"): (r["bench"], r["part"]) for r in self.records("outcome")}
        for number, entry in enumerate(plan, 1):
            assert closed[number] == (entry["bench"], entry["part"])
        assert json.loads(self.results.read_text().splitlines()[-1])["type"] == "end"
        assert not self.strays()


def family(pid):
    try:
        tasks = list(Path(f"/proc/{pid}/task").iterdir())
        children = [int(c) for task in tasks for c in (task / "children").read_text().split()]
    except OSError:
        return []
    return [pid, *(p for child in children for p in family(child))]


def await_process(top, wanted):
    """The first process at or under `top` for whose folder in /proc `wanted` holds."""
    while top.poll() is None:
        for pid in family(top.pid):
            try:
                if wanted(Path(f"/proc/{pid}")):
                    return pid
            except OSError:
                continue
        time.sleep(0.01)
    raise AssertionError(top.communicate())


def is_stuck(proc):
    return any("hanging" in (task / "comm").read_text() for task in (proc / "task").iterdir())
