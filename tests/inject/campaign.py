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
RUN_S = 0.01
PATIENCE_S = 10  # the driver takes seconds to report a deadline's trap
APART = ("trap", "hang")

# Faults in their first run together. A mismatch names eight SMs at most, and most must stay right.
FIRST_GROUP = {"lasting": 8, "rare": 40}


@dataclass(frozen=True)
class Fault:
    number: int
    kernel: str
    site: Site
    bit: int | None  # of all that the instruction writes; None changes nothing
    sm: int

    @property
    def image(self):
        return f"{self.kernel}.{self.site.twin}.cubin"

    def row(self, chance, run):
        result, bit = (NO_RESULT, 0) if self.bit is None else self.site.locate(self.bit)
        seed = random.Random(f"{self.number} {run}").getrandbits(32)
        return [self.sm, self.site.stretch, result, bit, chance, seed]


def draw(sites, sms, seed, count):
    """An instruction and a bit of it, each uniformly. A larger count adds to the same faults.

    A kernel's faults take the SMs in a shuffled order, so that they can be tried together."""
    population = [(kernel, site) for kernel in sorted(sites) for site in sites[kernel]]
    rng, faults, unused = random.Random(seed), [], {}
    for number in range(count):
        kernel, site = rng.choice(population)
        unused[kernel] = unused.get(kernel) or rng.sample(range(sms), sms)
        bit = rng.randrange(sum(site.widths))
        faults.append(Fault(number, kernel, site, bit, unused[kernel].pop()))
    return faults


def grouped(faults, size):
    """Each group has one twin, and no SM twice."""
    groups = []
    for fault in faults:
        for group in groups:
            if group[0].image == fault.image and len(group) < size:
                if all(other.sm != fault.sm for other in group):
                    group.append(fault)
                    break
        else:
            groups.append([fault])
    return groups


class Pipes:
    """One run with its defaults."""

    bench = "pipes"

    def __init__(self):
        self.whole = {}

    def options(self, kernel, run):
        return {"pipes": kernel.removeprefix("pipes_")}

    def runs_again(self, kernel):
        return False


class Sdc:
    bench = "sdc"
    SERVE_ALL = ("gemm_hash", "matrix_fill")

    def __init__(self, seconds):
        self.whole = {"seconds": seconds}

    def options(self, kernel, run):
        """Only the unit that launches the kernel. Replays come after the SM has been named."""
        unit = kernel.removeprefix("pipes_").replace("gemm_bulk_", "gemm.")
        unit = "gemm.*" if kernel in self.SERVE_ALL else unit
        return {"units": unit, "seconds": RUN_S, "seed": 1 + 101 * run, "replays": 0}

    def runs_again(self, kernel):
        """Not where that would take as long as all the other kernels together."""
        return kernel not in self.SERVE_ALL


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


def unnamed_outcome(reply):
    if reply["mismatches"] or reply.get("wrong_data"):
        return "caught"
    if reply["alive"] or reply.get("crashed"):
        return "error"
    return "hang" if reply["hung"] else "trap"


class Campaign:
    def __init__(self, subject, workers, twins, sites, journal, lanes, limit_s):
        self.subject, self.workers, self.twins, self.sites = subject, workers, twins, sites
        self.journal, self.lanes, self.limit_s = journal, lanes, limit_s
        self.sms, self.failures, self.data_only = workers.device["sms"], {}, False

    def each(self, work, items):
        with ThreadPoolExecutor(self.lanes) as pool:
            list(pool.map(work, items))

    def ask(self, kernel, faults, chance, run):
        """With no faults, the product's own kernel runs."""
        request = {"bench": self.subject.bench, "options": self.subject.options(kernel, run)}
        if faults:
            request |= {
                "kernel": kernel,
                "image": str(self.twins / faults[0].image),
                "limit_s": self.limit_s,
                "faults": [fault.row(chance, run) for fault in faults],
            }
        reply = self.workers.run(request, PATIENCE_S)
        if self.data_only and not reply["alive"]:
            raise RuntimeError(f"a fault in data trapped or hung: {reply}")
        return reply, dict(zip((f.number for f in faults), reply["strikes"], strict=False))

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
        sites = {site.stretch: site for site in self.sites[kernel]}
        harmless = [Fault(n, kernel, site, None, n % self.sms) for n, site in sites.items()]
        executed, replies = [], []
        for group in [[], *grouped(harmless, self.sms)]:
            reply, strikes = self.ask(kernel, group, CHANCES["lasting"], 0)
            executed += [stretch for stretch, count in strikes.items() if count]
            replies.append(reply)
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

    def try_run(self, kind, faults, run):
        """Repeats one run, without the faults that ended it, until it passes. A fault strikes at
        the same places each time, so the repeats give it no second chance."""
        while faults:
            kernel = faults[0].kernel
            reply, strikes = self.ask(kernel, faults, CHANCES[kind], run)
            launches = reply.get("launches", {}).get(kernel, 0)
            if reply["passed"]:
                for fault in faults:
                    self.note(kind, fault, strikes[fault.number], launches, run=run, last=launches)
                return faults
            suspects = [f for f in faults if strikes.get(f.number)] or faults
            details = [event.get("detail", {}) for event in reply["mismatches"]]
            blamed = {sm for detail in details for sm in detail.get("sms", [])}
            named = [f for f in suspects if f.sm in blamed]
            exactly = bool(named) and len(named) == len(blamed)
            if len(suspects) > 1 and not exactly:
                likely = [f for f in named or suspects if f.site.steers] or named or suspects
                some = likely[: (len(likely) + 1) // 2]
                rest = [f for f in faults if f not in some]
                survivors = self.try_run(kind, some, run)
                return survivors + self.try_run(kind, rest, run)
            for fault in named or suspects:
                self.note(
                    kind,
                    fault,
                    strikes.get(fault.number, 0),
                    launches,
                    outcome="named" if exactly else unnamed_outcome(reply),
                    reason=reply.get("reason"),
                    seconds=round(reply["seconds"], 3),
                )
            faults = [f for f in faults if f not in (named or suspects)]
        return faults

    def finish(self, kind, faults, allowed):
        """More runs, while they fit in the launches that the whole benchmark makes."""
        while faults and self.subject.runs_again(faults[0].kernel):
            records = [self.journal.get(f"{kind} {fault.number}") for fault in faults]
            if max(record["launches"] + record["last"] for record in records) > allowed:
                break
            faults = self.try_run(kind, faults, 1 + max(record["run"] for record in records))
        for fault in faults:
            self.note(kind, fault, 0, 0, outcome="escaped")

    def settle(self, kind, faults, allowed):
        def record(fault, of=kind):
            return self.journal.get(f"{of} {fault.number}")

        def goes_alone(fault):
            executed = self.journal.get(f"control {fault.kernel}")["executed"]
            return kind == "lasting" and fault.site.steers and fault.site.stretch in executed

        if kind == "rare":
            faults = [f for f in faults if record(f, "lasting").get("outcome") not in APART]
        new = [fault for fault in faults if not record(fault)]
        together = [fault for fault in new if not goes_alone(fault)]
        serve_all = [f for f in together if f.kernel in Sdc.SERVE_ALL]
        first = grouped([f for f in together if f not in serve_all], FIRST_GROUP[kind])
        first += grouped(serve_all, self.sms) + [[fault] for fault in new if goes_alone(fault)]
        self.each(lambda group: self.try_run(kind, group, 0), first)
        left = grouped([fault for fault in faults if "outcome" not in record(fault)], self.sms)
        self.each(lambda group: self.finish(kind, group, allowed[group[0].kernel]), left)

    def run(self, kinds, seed, count, data_only=False):
        """Faults in data reach no address, branch or wait, so they should never trap or hang."""
        self.data_only = data_only
        allowed = self.census()
        self.each(self.control, allowed)
        if self.journal.get("draw").get("seed", seed) != seed:
            raise RuntimeError("the journal is of another seed")
        self.journal.put("draw", seed=seed, count=count)
        faults = draw({kernel: self.sites[kernel] for kernel in allowed}, self.sms, seed, count)
        faults = [fault for fault in faults if not (data_only and fault.site.steers)]
        for kind in kinds:
            self.settle(kind, [f for f in faults if f.kernel not in self.failures], allowed)
        if self.failures:
            raise RuntimeError(f"the control failed, so no fault was tried, in {[*self.failures]}")
