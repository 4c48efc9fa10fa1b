"""What `fleet` makes of nodes whose networks differ, though each passes by itself."""

import json

import pytest
from cluster_runs import findings
from faulty import rig
from standin.node import link_files, make_node
from verbs.tree import port, with_ports

pytestmark = pytest.mark.heavy

HALF = {"rate": "200 Gb/sec (2X NDR)"}
HDR = {"board": "MT_0000000223", "pci_id": "15b3:101b", "rate": "200 Gb/sec (4X HDR)"}
SLOT = {"bus_files": link_files(width=8, max_width=8)}
BRIDGE = {"board": "MT_0000001121", "rate": "100 Gb/sec (4X EDR)"}
SHORT, UNSURE = {("FAIL", "inventory")}, {("INCOMPLETE", "inventory")}
UNEVEN = {("INCOMPLETE", "inventory/uneven_rails")}


def beside(gpus, **keys):
    return [port(f"mlx5_{gpu}", beside=int(gpu), **keys) for gpu in gpus]


NODES = {
    "full": beside("01234567"),
    "half rate": beside("01234567", **HALF),
    "older adapters": beside("01234567", **HDR),
    "older, in narrow slots": beside("01234567", **HDR | SLOT),
    "narrow slots": beside("01234567", **SLOT),
    "one narrow slot": beside("0123456") + beside("7", **SLOT),
    "trained narrow": beside("01234567", width=8),
    "virtual": beside("01234567", bus_files=link_files(generation=1, max_generation=1)),
    "six": beside("012456"),
    "bridge": beside("01234567") + [port(f"z{i}", **BRIDGE) for i in range(2)],
}


@pytest.fixture(scope="module")
def stored(build, tmp_path_factory):
    known = {}

    def results(name):
        if name not in known:
            folder = tmp_path_factory.mktemp("node")
            env = with_ports(make_node(folder, 8), build, NODES[name])
            done = rig.run(build, folder, "check", "--format=jsonl", env=env)
            known[name] = [json.loads(line) for line in done.stdout.splitlines()]
        return known[name]

    return results


def without_roles(records):
    """As the first release stored them, which also read the management ports."""
    added = {"role", "role_reason", "rail", "gpu", "rate_gbps"}
    bridges = [r["part"] for r in records if r.get("role") == "management"]
    active = next(r for r in records if r.get("name") == "port.active")
    return [
        {key: value for key, value in r.items() if r["type"] != "part" or key not in added}
        for r in records[:-1] + [active | {"part": part} for part in bridges] + records[-1:]
    ]


def fleet(assay, folder, nodes, expect=""):
    (folder / "site.yaml").write_text(f"extends: default\nexpect: {{{expect}}}")
    for number, records in enumerate(nodes):
        own = {"node": f"n{number}", "run": f"r{number}"}
        lines = (
            r | own | ({"uuid": f"{r['uuid']}{number}"} if "uuid" in r else {}) for r in records
        )
        (folder / f"n{number}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in lines))
    files = [f"n{number}.jsonl" for number in range(len(nodes))]
    done = assay("fleet", *files, "--limits=site.yaml", "--format=json")
    found = [f for f in findings(done) if f[1] != "WARN"]
    return done.returncode, [{f[1:3] for f in found if f[0] == f"n{n}"} for n in range(len(nodes))]


@pytest.mark.parametrize(
    ("full", "other", "count", "expect", "wanted"),
    [
        (15, "half rate", 5, "", UNSURE),
        (3, "half rate", 3, "", UNSURE),
        (2, "half rate", 6, "", UNSURE),
        (1, "half rate", 9, "", set()),
        (3, "half rate", 3, "rail_gbps: 200", set()),
        (5, "older adapters", 5, "", set()),
        (5, "older, in narrow slots", 1, "", set()),
        (5, "narrow slots", 1, "", SHORT),
        (5, "narrow slots", 1, "rail_gbps: 400", SHORT),
        (5, "narrow slots", 1, "rail_gbps: 200", set()),
        (5, "narrow slots", 5, "", UNSURE),
        (5, "one narrow slot", 1, "", SHORT),
        (5, "trained narrow", 1, "", SHORT),
        (5, "virtual", 1, "", set()),
        (15, "six", 5, "", UNEVEN),
        (2, "six", 4, "", UNEVEN),
        (0, "six", 5, "", set()),
    ],
)
def test_the_same_adapters_give_the_same(
    assay, stored, tmp_path, full, other, count, expect, wanted
):
    nodes = [stored("full")] * full + [stored(other)] * count
    status = 1 if wanted == SHORT else 3 if wanted else 0
    assert fleet(assay, tmp_path, nodes, expect) == (status, [set()] * full + [wanted] * count)


def test_a_node_tested_again_is_like_those_stored_without_roles(assay, stored, tmp_path):
    nodes = [without_roles(stored("bridge"))] * 5 + [stored("bridge")]
    assert fleet(assay, tmp_path, nodes) == (0, [set()] * 6)
