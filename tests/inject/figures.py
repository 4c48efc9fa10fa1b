"""A campaign's journal as tables."""

import json
import re
from collections import Counter, defaultdict

from inject.campaign import APART, CHANCES, draw

CLASSES = {
    "Tensor": r"(wgmma|mma)\b",
    "Special functions": r"(rcp|rsqrt|sqrt|ex2|lg2|sin|cos|tanh)\b",
    "Loads, stores and atomics": r"(ld|ldmatrix|st|stmatrix|atom|red)\b",
    "Comparisons and selects": r"(setp|set|selp|slct|testp)\b|.*\.pred$",
    "Conversions": r"cvt\b",
    "Warp and barrier": r"(shfl|vote|match|redux|elect|activemask|movmatrix|m?bar(rier)?|mapa)\b",
    "Moves": r"(mov|cvta)\b",
    "Floating point": r".*\.b?f\d+",
    "Integer and logic": r"",
}
COLUMNS = ("Drawn", "Never executed", "Trap", "Hang", "Counted", "Caught", "Right SM")


def class_of(opcode):
    return next(name for name, pattern in CLASSES.items() if re.match(pattern, opcode))


def share(part, whole):
    return f"{part} ({100 * part / whole:.1f}%)" if whole else "0"


def row(title, outcomes):
    """A fault that is not yet settled counts as missed."""
    n = Counter(outcomes)
    counted = len(outcomes) - n["idle"] - n["trap"] - n["hang"]
    caught = n["named"] + n["caught"]
    cells = [len(outcomes), n["idle"], n["trap"], n["hang"], counted]
    return [title, *cells, share(caught, counted), share(n["named"], caught)]


def table(heading, rows):
    lines = [[heading, *COLUMNS], ["---", *["--:"] * len(COLUMNS)], *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines) + "\n"


def faults_of(journal, sites):
    census, drawn = journal.get("census"), journal.get("draw")
    launched = {kernel: sites[kernel] for kernel in sites if kernel in census["launches"]}
    return draw(launched, census["sms"], drawn["seed"], drawn["count"])


def outcome_of(journal, kind, fault):
    """`idle` if its instruction never ran, which only the lasting form of a fault can tell.
    One that traps or hangs in that form is not tried in the other."""
    lasting = journal.get(f"lasting {fault.number}")
    if lasting.get("outcome") == "escaped" and not lasting["strikes"]:
        return "idle"
    if lasting.get("outcome") in APART:
        return lasting["outcome"]
    return journal.get(f"{kind} {fault.number}").get("outcome", "unsettled")


def loop_of(fault):
    return "Making operands" if fault.kernel == "matrix_fill" else fault.site.role


def report(journal, sites, data_only=False):
    faults = [f for f in faults_of(journal, sites) if not (data_only and f.site.steers)]
    text = ""
    for kind in CHANCES:
        outcomes = [outcome_of(journal, kind, fault) for fault in faults]
        text += f"## {kind}: {dict(Counter(outcomes))}\n\n"
        for heading, key in (
            ("Loops", loop_of),
            ("Kernel", lambda fault: fault.kernel),
            ("Class", lambda fault: class_of(fault.site.opcode)),
        ):
            parts = defaultdict(list)
            for fault, outcome in zip(faults, outcomes, strict=True):
                if key is loop_of or loop_of(fault) == "Working":
                    parts[key(fault)].append(outcome)
            whole = [outcome for part in parts.values() for outcome in part]
            text += table(heading, [*(row(*p) for p in sorted(parts.items())), row("All", whole)])
        for fault, outcome in sorted(zip(faults, outcomes, strict=True), key=lambda p: p[0].kernel):
            if outcome in ("escaped", "caught", "error"):
                strikes = journal.get(f"{kind} {fault.number}")["strikes"]
                text += f"    {outcome} {fault.number} {fault.kernel}, bit {fault.bit}, "
                text += f"{strikes} strikes: {fault.site.text[:70]}\n"
        text += "\n"
    return text


def opcodes_executed(journal, twins):
    """By the campaign's benchmark. Whatever is no site is taken to be executed."""
    found = set()
    for kernel, each in json.loads((twins / "sites.json").read_text()).items():
        if control := journal.get(f"control {kernel}"):
            found |= {s["opcode"] for s in each["sites"] if s["stretch"] in control["executed"]}
            found |= set(each["other_opcodes"])
    return found
