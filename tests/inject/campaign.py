"""Draws faults, and finds what a benchmark makes of each. docs/sdc.md gives the method."""

import json
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from inject.instrument import NO_RESULT, Site

CHANCES = {"lasting": 2**32 - 1, "rare": round(2**32 / 1e6) - 1}
GROUP = 40  # faults at a time; most SMs must stay right, to outvote them
FIRST_S, LONGEST_S = 0.01, 0.16


@dataclass(frozen=True)
class Fault:
    number: int
    kernel: str
    site: Site
    bit: int | None  # of all that the instruction writes; None changes nothing
    sm: int

    def row(self, chance, run):
        result, bit = (NO_RESULT, 0) if self.bit is None else self.site.locate(self.bit)
        seed = random.Random(f"{self.number} {run}").getrandbits(32)
        return [self.sm, self.site.stretch, result, bit, chance, seed]


def draw(sites, sms, seed, count):
    """An instruction, a bit of it and an SM, each uniformly. A larger count adds to the same."""
    population = [(kernel, site) for kernel in sorted(sites) for site in sites[kernel]]
    rng, faults = random.Random(seed), []
    for number in range(count):
        kernel, site = rng.choice(population)
        faults.append(
            Fault(number, kernel, site, rng.randrange(sum(site.widths)), rng.randrange(sms))
        )
    return faults


def grouped(faults, size):
    """Each group has one kernel, and no SM twice."""
    groups = []
    for fault in faults:
        for group in groups:
            if group[0].kernel == fault.kernel and len(group) < size:
                if all(other.sm != fault.sm for other in group):
                    group.append(fault)
                    break
        else:
            groups.append([fault])
    return groups


class Pipes:
    """One run with its defaults."""

    bench, divisible = "pipes", False

    def __init__(self):
        self.whole = {}

    def options(self, kernel, run, seconds):
        return {"pipes": kernel.removeprefix("pipes_")}


class Sdc:
    bench, divisible = "sdc", True

    def __init__(self, seconds):
        self.whole = {"seconds": seconds}

    def options(self, kernel, run, seconds):
        """Only the unit that launches the kernel. Replays come after the SM has been named."""
        unit = kernel.removeprefix("pipes_").replace("gemm_bulk_", "gemm.")
        unit = "gemm.*" if kernel in ("gemm_hash", "matrix_fill") else unit
        return {"units": unit, "seconds": seconds, "seed": 1 + 1000 * run, "replays": 0}


class Journal:
    """Results as they come, so that a campaign that is cut short can go on."""

    def __init__(self, path):
        text = path.read_text() if path.exists() else ""
        text = text[: text.rfind("\n") + 1]
        self.records = {each["key"]: each for each in map(json.loads, text.splitlines())}
        self.path, self.lock, self.length = path, threading.Lock(), len(text)

    def put(self, key, **record):
        with self.lock, self.path.open("a") as file:
            self.records[key] = {"key": key, **record}
            file.truncate(self.length)
            self.length += file.write(json.dumps(self.records[key]) + "\n")

    def get(self, key):
        return self.records.get(key, {})


class Campaign:
    def __init__(self, subject, workers, twins, sites, journal, lanes, limit_s):
        self.subject, self.workers, self.twins, self.sites = subject, workers, twins, sites
        self.journal, self.lanes, self.limit_s = journal, lanes, limit_s
        self.sms, self.failures = workers.device["sms"], {}

    def each(self, work, items):
        with ThreadPoolExecutor(self.lanes) as pool:
            list(pool.map(work, items))

    def ask(self, kernel, rows, run, seconds):
        """With `rows` None, the product's own kernel runs."""
        request = {
            "bench": self.subject.bench,
            "options": self.subject.options(kernel, run, seconds),
        }
        if rows is not None:
            image = str(self.twins / f"{kernel}.cubin")
            request |= {"kernel": kernel, "image": image, "limit_s": self.limit_s, "faults": rows}
        return self.workers.run(request, 2 + 10 * self.limit_s + seconds)

    def census(self):
        """How often the whole benchmark launches each kernel: all that a fault is allowed."""
        if not self.journal.get("census"):
            request = {"bench": self.subject.bench, "options": self.subject.whole}
            reply = self.workers.run(request, 60)
            if not reply["passed"]:
                raise RuntimeError(f"with no fault: {reply}")
            self.journal.put("census", launches=reply["launches"], **self.workers.device)
        launches = self.journal.get("census")["launches"]
        if unknown := sorted(launches.keys() - self.sites.keys()):
            raise RuntimeError(f"no twins of {unknown}")
        return launches

    def control(self, kernel):
        """Takes each stretch by its tested path and changes nothing, which must pass."""
        if self.journal.get(f"control {kernel}"):
            return
        sites = list({site.stretch: site for site in self.sites[kernel]}.values())
        executed, replies = [], [self.ask(kernel, None, 0, FIRST_S)]
        for first in range(0, len(sites), self.sms):
            some = [
                Fault(sm, kernel, s, None, sm) for sm, s in enumerate(sites[first:][: self.sms])
            ]
            replies.append(
                self.ask(kernel, [f.row(CHANCES["lasting"], 0) for f in some], 0, FIRST_S)
            )
            executed += [
                f.site.stretch for f, n in zip(some, replies[-1]["strikes"], strict=False) if n
            ]
        for reply in replies:
            if not reply["passed"]:
                self.failures[kernel] = reply
                print(f"the control of {kernel} failed: {reply}", file=sys.stderr)
                return
        runs = [(round(reply["seconds"], 4), reply["launches"][kernel]) for reply in replies]
        self.journal.put(f"control {kernel}", executed=executed, runs=runs)

    def note(self, kind, fault, strikes, launches, **more):
        old = self.journal.get(f"{kind} {fault.number}")
        self.journal.put(
            f"{kind} {fault.number}",
            strikes=old.get("strikes", 0) + strikes,
            launches=old.get("launches", 0) + launches,
            at=round(time.monotonic(), 2),
            **more,
        )

    def outcome(self, reply, named):
        if reply["mismatches"]:
            return "named" if named else "caught"
        if reply.get("crashed"):
            return "error"
        if not reply["alive"]:
            return "hang" if reply["seconds"] >= self.limit_s else "trap"
        return "caught" if reply["wrong_data"] else "error"

    def try_run(self, kind, faults, run, seconds):
        """Repeats one run, without the faults that ended it, until it passes. A fault strikes at
        the same places each time, so the repeats give it no second chance."""
        while faults:
            kernel = faults[0].kernel
            reply = self.ask(kernel, [f.row(CHANCES[kind], run) for f in faults], run, seconds)
            strikes = dict(zip((f.number for f in faults), reply["strikes"], strict=False))
            launches = reply.get("launches", {}).get(kernel, 0)
            if reply["passed"]:
                for fault in faults:
                    self.note(kind, fault, strikes[fault.number], launches, run=run, last=launches)
                return faults
            suspects = [f for f in faults if strikes.get(f.number)] or faults
            details = [event.get("detail", {}) for event in reply["mismatches"]]
            blamed = {sm for detail in details for sm in detail.get("sms", [])}
            named = [f for f in suspects if f.sm in blamed]
            named = named if len(named) == len(blamed) else []  # a healthy SM is among them
            ended = suspects if len(suspects) == 1 else named
            if not ended:
                half = suspects[: len(suspects) // 2]
                rest = [f for f in faults if f not in half]
                return [f for part in (half, rest) for f in self.try_run(kind, part, run, seconds)]
            for fault in ended:
                self.note(
                    kind,
                    fault,
                    strikes.get(fault.number, 0),
                    launches,
                    outcome=self.outcome(reply, named),
                    reason=reply.get("reason"),
                    seconds=round(reply["seconds"], 3),
                )
            faults = [f for f in faults if f not in ended]
        return faults

    def finish(self, kind, faults, allowed):
        """Longer and longer runs, while they fit in the launches that the benchmark would make."""
        seconds = FIRST_S
        while faults and self.subject.divisible:
            records = [self.journal.get(f"{kind} {fault.number}") for fault in faults]
            left = allowed - max(record["launches"] for record in records)
            growth = min(2, LONGEST_S / seconds, left / max(record["last"] for record in records))
            seconds *= growth
            if seconds < FIRST_S:
                break
            faults = self.try_run(kind, faults, 1 + max(r["run"] for r in records), seconds)
        for fault in faults:
            self.note(kind, fault, 0, 0, outcome="escaped")

    def settle(self, kind, faults, allowed):
        def record(fault, of=kind):
            return self.journal.get(f"{of} {fault.number}")

        def likely_to_end_run(fault):
            if kind == "rare":
                return record(fault, "lasting").get("outcome") in ("trap", "hang")
            return fault.site.stretch in self.journal.get(f"control {fault.kernel}")["executed"]

        new = [fault for fault in faults if not record(fault)]
        first = [[fault] for fault in new if likely_to_end_run(fault)]
        first += grouped([fault for fault in new if not likely_to_end_run(fault)], GROUP)
        self.each(lambda group: self.try_run(kind, group, 0, FIRST_S), first)
        left = grouped([fault for fault in faults if "outcome" not in record(fault)], GROUP)
        self.each(lambda group: self.finish(kind, group, allowed[group[0].kernel]), left)

    def run(self, kinds, seed, count):
        allowed = self.census()
        self.each(self.control, allowed)
        if self.journal.get("draw").get("seed", seed) != seed:
            raise RuntimeError("the journal is of another seed")
        self.journal.put("draw", seed=seed, count=count)
        faults = draw({kernel: self.sites[kernel] for kernel in allowed}, self.sms, seed, count)
        for kind in kinds:
            self.settle(kind, [f for f in faults if f.kernel not in self.failures], allowed)
        if self.failures:
            raise RuntimeError(f"the control failed, so no fault was tried, in {[*self.failures]}")
