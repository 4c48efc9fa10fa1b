"""Made-up weeks of runs, for tests of `history` and `rma`."""

import json
import random

from stored_run import START, StoredRun

DAY = 86400
WEEK = 7 * DAY


def week_run(node, week, gpus=4, boot=0):
    """One run, with the noise of real cards, and with counters."""
    run = StoredRun(node, gpus)
    noise = random.Random(f"{node} {week}")
    run.header |= {"time": START + (week - 52) * WEEK, "limits": {}}
    run.header["boot"] = {"id": f"{node} {boot}", "uptime_s": 100 + (week - boot) * WEEK}
    del run.header["start"]
    run.others = []
    for metric in run.metrics:
        if metric["unit"]:
            metric["value"] *= noise.gauss(1, 0.002)
    for gpu in run.gpus:
        for name in ("ecc.corrected", "ecc.uncorrected"):
            run.add("health", name, gpu, 0, "", better="lower")
    return run


def add_ports(run, downs):
    for i, count in enumerate(downs):
        run.parts.append({"part": f"nic{i}", "kind": "nic", "uuid": f"{run.node}:{i}", "port": 1})
        run.add("health", "port.link_downs", f"nic{i}", count, "", better="lower")


def add_xid(run, gpu, code, **detail):
    detail |= {"code": code, "source": "kernel-log", "text": f"NVRM: Xid {code} on {gpu}"}
    run.others.append({"type": "event", "kind": "xid", "part": gpu, "detail": detail})


def put_card(run, slot, card):
    run.parts[slot] |= {key: card[key] for key in ("uuid", "serial")}


def scale(run, bench, factor, parts=None):
    for metric in run.metrics:
        if metric["bench"] == bench and (not parts or {metric["part"], metric.get("peer")} & parts):
            metric["value"] *= factor


def records_of(run):
    time = run.header["time"]
    records = [{**record, "run": f"r{time:.0f}"} for record in run.records()]
    records[-1]["time"] = time + 58
    return records


def write(path, runs):
    path.write_text("".join(json.dumps(r) + "\n" for run in runs for r in records_of(run)))
    return path
