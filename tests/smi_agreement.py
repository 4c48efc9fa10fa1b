"""Holds the records of `nvidia-smi -q`, of `-q -x` and of Assay on one machine to each other."""

import json
import math

IDENTITY = (
    "pci",
    "pci_id",
    "model",
    "uuid",
    "serial",
    "firmware",
    "inforom",
    "board",
    "slot",
    "memory_bytes",
)
# How far a figure may move between two looks at a resting GPU. All the others must be equal.
DRIFT = {"temperature": 5, "memory_temperature": 5, "power": 100, "pcie.replays": 10}
# A GPU rests or wakes as programs open it, so these need only be there.
RESTING = ("clock", "memory_clock", "pcie.idle_generation", "throttle.power_cap")
# nvidia-smi prints the temperature and its margin to the limit from two looks, each rounded.
LIMIT_DRIFT = {"temperature": 2}


def readings(text):
    """By part and name: the value, and the nominal one or None."""
    found = {}
    for record in map(json.loads, text.splitlines()):
        if record["type"] == "part" and record["kind"] == "gpu":
            found |= {(record["part"], k): (record[k], None) for k in IDENTITY if k in record}
        elif record["type"] == "metric" and record["bench"] == "health":
            found[record["part"], record["name"]] = (record.get("value"), record.get("nominal"))
    return {key: value for key, value in found.items() if key[1] != "not_supported"}


def near(a, b, drift):
    return a == b or (drift and None not in (a, b) and math.isclose(a, b, abs_tol=drift))


def assert_agreement(text, xml, live):
    """Each is the text of a results.jsonl. Prints what it compares."""
    text, xml, live = map(readings, (text, xml, live))
    assert text.keys() == xml.keys()
    # With copies under way, the rate of the link has another name.
    assert {name for _, name in text.keys() - live.keys()} <= {"pcie.idle_generation"}
    assert len(text) >= 20
    differing = []
    for key in sorted(text.keys() & live.keys()):
        print(*key, "text", text[key], "xml", xml[key], "live", live[key])
        for value, nominal in (text[key], xml[key]):
            same = key[1] in RESTING or near(value, live[key][0], DRIFT.get(key[1]))
            if not same or not (
                nominal is None or near(nominal, live[key][1], LIMIT_DRIFT.get(key[1]))
            ):
                differing.append((key, (value, nominal), live[key]))
    assert not differing, differing
