"""Networks that differ from node to node, or from GPU to GPU, by design or by a fault."""

import json
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster_runs import findings, records, write_suite
from conftest import ROOT, need
from faulty import rig
from healthy_nodes import load
from ranks.jobs import free_port
from speeds import GIB, failed, judge_fixture, speeds  # noqa: F401
from standin.node import link_files, make_node, write
from verbs.machines import EFA, ETHERNET
from verbs.tree import port, with_ports

HALF = {"rate": "200 Gb/sec (2X NDR)"}
HDR = {"board": "MT_0000000223", "pci_id": "15b3:101b", "rate": "200 Gb/sec (4X HDR)"}
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling"}
UNEVEN, LOST = ("INCOMPLETE", "inventory/uneven_rails"), ("FAIL", "health/port.active")


def beside(gpus, **keys):
    return [port(f"mlx5_{gpu}", beside=int(gpu), **keys) for gpu in gpus]


def flat(count):
    return [port(f"mlx5_{number}") for number in range(count)]


def with_seconds(ports, **keys):
    return ports + [port(f"b{i}", on=first["device"], **keys) for i, first in enumerate(ports)]


def check(build, folder, gpus, ports, *args, expect="", number=0, **env):
    (folder / "site.yaml").write_text(f"extends: default\nexpect: {{{expect}}}")
    env |= with_ports(make_node(folder, gpus, number), build, [p | {"node": number} for p in ports])
    env["STANDIN_HOST"] = f"n{number}"
    return rig.run(build, folder, "check", "--limits=site.yaml", *args, env=env)


STORAGE = [port(f"z{gpu}", beside=gpu, board="MT_0000000834", **HALF) for gpu in (3, 7)]
FRONTEND = port("z", **HALF | ETHERNET)
SIX = "012456"
NAMES = ",".join(f"mlx5_{gpu}" for gpu in SIX)

# The GPUs, the ports, `expect` and variables; then what is found.
# fmt: off
LAYOUTS = {
    "three on four": (4, beside("012"), "", {}, {UNEVEN}),
    "three on four, as ordered": (4, beside("012"), "rails: 3", {}, set()),
    "six on eight": (8, beside(SIX), "", {}, {UNEVEN}),
    "six on eight, without switches": (8, flat(6), "", {}, {UNEVEN}),
    "six on eight, as ordered": (8, beside(SIX), "rails: 6", {}, set()),
    "six of the eight ordered": (8, beside(SIX), "rails: 8", {}, {("FAIL", "inventory/rails")}),
    "six that NCCL names": (8, beside(SIX), "", {"NCCL_IB_HCA": f"={NAMES}"}, set()),
    "six of the seven that NCCL names": (
        8, beside(SIX), "", {"NCCL_IB_HCA": f"={NAMES},mlx5_7"}, {UNEVEN}),
    "six, and storage beside the other GPUs": (8, beside(SIX) + STORAGE, "rails: 6", {}, set()),
    "six with spare ports": (
        8, with_seconds(flat(6), **DOWN), "", {}, {UNEVEN, ("WARN", "health/port.active")}),
    "six, and two without a driver": (
        8, beside(SIX) + beside("37", registered=False, driver=None), "", {}, {LOST}),
    "three of four, one for every second GPU": (8, beside("024"), "", {}, {UNEVEN}),
    "the same on RoCE": (8, beside("024", **ETHERNET), "", {}, {UNEVEN}),
    "two, and a frontend of their model": (4, [*flat(2), FRONTEND], "", {}, set()),
    "one with a port for each network": (4, [*flat(1), FRONTEND | {"on": "mlx5_0"}], "", {}, set()),
    "four, and a slower one": (
        8, [*flat(4), port("z", **HALF)], "", {}, {UNEVEN, ("INCOMPLETE", "health/port.rate")}),
    "five ordered, and one is slower": (
        8, [*flat(4), port("z", **HALF)], "rails: 5", {}, {("FAIL", "health/port.rate")}),
    "five on eight": (8, beside("01246"), "", {}, {UNEVEN}),
    "four, three of them on one half": (8, beside("0125"), "", {}, {UNEVEN}),
    "four, two on each half": (8, beside("0145"), "", {}, set()),
    "seven with two ports each": (8, with_seconds(beside("0124567")), "", {}, {LOST}),
    "fifteen of sixteen EFAs": (
        4, [port(f"efa_{i}", beside=i // 4, **EFA) for i in range(15)], "", {}, {UNEVEN}),
}
# fmt: on


@pytest.mark.heavy
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_node_alone_fails_only_on_evidence_of_a_loss(build, tmp_path, name):
    gpus, ports, expect, env, wanted = LAYOUTS[name]
    done = check(build, tmp_path, gpus, ports, "--format=json", expect=expect, **env)
    found = [f for f in rig.findings(done) if f["status"] != "INFO"]
    assert {(f["status"], f["check"]) for f in found} == wanted
    assert done.returncode == (3 if UNEVEN in wanted else 1 if wanted else 0)
    for finding in (f for f in found if f["check"] == UNEVEN[1]):
        assert f"`expect: {{rails: {finding['message'].split()[1]}}}`" in finding["action"]


@pytest.mark.parametrize(("gbps", "fails"), [(96, False), (48, True)])
def test_the_floor_is_that_of_the_slowest_node(judge, gbps, fails):
    records = load()
    figure = speeds(records, "collective/busbw", collective="all_reduce", bytes=GIB)[0]
    figure |= {"value": gbps, "nominal": 100}
    figure["params"] |= {"nodes": 2, "ranks": 16, "bytes": 8 * GIB}
    kept = [r for r in records if r["type"] != "metric" or r["bench"] == "health" or r is figure]
    assert ("collective" in failed(judge(kept))) == fails


def machine(build, folder, number, ports, frontend=None, board=1):
    """Its TCP interface is the loopback, with the Gb/s of `frontend`."""
    node = make_node(folder / f"n{number}", 4, number)
    env = with_ports(node, build, [nic | {"node": number} for nic in ports])
    if frontend:
        ids = {"vendor": "0x8086", "device": "0x1592", "subsystem_device": hex(board)}
        adapter = node.add_device(node.root / "sys/devices/pci0000:00", "0000:01:00.0", ids)
        write(node.root / "sys/class/net/lo", {"speed": 1000 * frontend})
        (node.root / "sys/class/net/lo/device").symlink_to(adapter)
    return env | {"STANDIN_HOST": f"n{number}"}


COLLECTIVE = "collective --collectives=all_reduce --size=4K --min-size=4K --iterations=1"
RDMA = (
    "rdma --peer --verbs=write --memory=cpu-cpu --size=4K --depth=1 --queue-pairs=1 --seconds=3ms"
)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("bench", "name", "second", "nominal"),
    [
        (COLLECTIVE, "busbw", beside("0123", **HDR), 25),
        (COLLECTIVE, "busbw", beside("0", **HALF) + beside("123"), 50),
        (COLLECTIVE, "busbw", [], 25 / 8),
        (RDMA, "write_bw", beside("0123", **HDR), 25),
        (RDMA, "write_bw", beside("0", **HALF) + beside("123"), 50),
        ("tcp --seconds=3ms --streams=1", "bandwidth", [], 25 / 8),
    ],
    ids=["slower rails", "one slow rail excuses nothing", "sockets", "rdma", "nor in rdma", "tcp"],
)
def test_a_figure_has_its_slowest_nodes_rate(build, tmp_path, bench, name, second, nominal):
    job = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    job |= {"ASSAY_HOST_DEVICES": 1, "STANDIN_VERBS_APART": 1}
    nodes = [machine(build, tmp_path, 0, beside("0123"), 100)]
    nodes.append(machine(build, tmp_path, 1, second, 25))

    def process(rank):
        args = ["bench", *bench.split(), "--backend=host", f"--output=out{rank}"]
        return rig.run(build, tmp_path, *args, env=nodes[rank] | job | {"RANK": rank})

    list(ThreadPoolExecutor(2).map(process, range(2)))
    stored = records(tmp_path / "out0", "metric")
    assert {m.get("nominal") for m in stored if m["name"] == name} == {nominal}


@pytest.fixture
def scripted(assay, tmp_path):
    def run(faults, only):
        (tmp_path / "faults.json").write_text(json.dumps(faults))
        member = f"{sys.executable} -IS {ROOT}/tests/scripted_agent.py {tmp_path}"
        args = ["--launcher=pdsh", "--launch-with", member, "--program=assay", "--format=json"]
        args += ["--hosts=n[1-8]", "--pattern=quick", f"--only={only}", "-o", "out"]
        return findings(assay("cluster", "host", *args))

    return run


@pytest.mark.heavy
def test_faster_ports_promise_no_more_than_the_nodes_can_send(scripted):
    assert scripted({"half": ["n1", "n2"], "most_gbps": 24}, "collective") == set()


@pytest.mark.heavy
@pytest.mark.parametrize(("only", "phase"), [("collective", "collectives"), ("rdma", "fabric")])
def test_a_slower_partner_neither_hides_nor_clears_a_slow_node(scripted, only, phase):
    found = scripted({"half": ["n2", "n4", "n6", "n8"], "capped": ["n3"]}, only)
    assert found == {("n3", "FAIL", f"{phase}/node", "host", None)}


FOUR, SLOW, THREE = beside("0123"), beside("0123", **HALF), beside("012")
SHORT, UNSURE = ("FAIL", "inventory"), ("INCOMPLETE", "inventory")

# Each node's ports, and `expect`; then what is found on the last nodes.
# fmt: off
CLUSTERS = {
    "one node at half the rate of its like": ([FOUR, FOUR, SLOW], "", [{SHORT}]),
    "the same, as ordered": ([FOUR, FOUR, SLOW], "rail_gbps: 200", []),
    "two nodes at half the rate": ([FOUR] * 3 + [SLOW] * 2, "", [{UNSURE}] * 2),
    "one of two at half the rate": ([FOUR, SLOW], "", [{UNSURE}]),
    "one with narrow slots": (
        [FOUR, FOUR, beside("0123", bus_files=link_files(8, max_width=8))], "", [{SHORT}]),
    "one node with slower adapters": ([FOUR, FOUR, beside("0123", **HDR)], "", []),
    "one with fewer of another adapter": ([FOUR, FOUR, beside("02", **HDR)], "", [{UNSURE}]),
    "one that lost half of its adapters": ([FOUR, FOUR, beside("02")], "", [{SHORT}]),
    "one that lost one": ([FOUR, FOUR, THREE], "", [{SHORT, UNEVEN}]),
    "three adapters on every node": ([THREE] * 3, "", []),
    "three on each, in other places": ([THREE, THREE, beside("013")], "", [{UNEVEN}] * 3),
}
# fmt: on


@pytest.fixture
def cluster(assay, build, tmp_path):
    need(shutil.which("pdsh"), "pdsh")

    def run(nodes, *args):
        hosts = [f"127.0.0.{number + 1}" for number in range(len(nodes))]
        cases = ""
        for host, env in zip(hosts, nodes, strict=True):
            words = " ".join(shlex.quote(f"{key}={value}") for key, value in env.items())
            cases += f"{host}) export {words};;\n"
        launcher = tmp_path / "launch"
        launcher.write_text(f'#!/bin/sh\ncase $3 in\n{cases}esac\nexec pdsh -R exec "$@"\n')
        launcher.chmod(0o755)
        suite = write_suite(tmp_path, {"bench": "health", "options": {"passive": True}})
        args += ("--hosts", ",".join(hosts), "--launcher=pdsh", "--launch-with", launcher)
        args += ("--program", build / "tests/assay-faulty", "--tolerance=100%", "--format=json")
        done = assay("cluster", suite, *args, "-o", "out")
        found = findings(done)
        return done.returncode, [{f[1:3] for f in found if f[0] == host} for host in hosts]

    return run


@pytest.mark.heavy
@pytest.mark.parametrize("name", CLUSTERS)
def test_a_node_is_held_to_its_like(cluster, build, tmp_path, name):
    ports, expect, last = CLUSTERS[name]
    (tmp_path / "site.yaml").write_text(f"extends: default\nexpect: {{{expect}}}")
    nodes = [machine(build, tmp_path, number, own) for number, own in enumerate(ports)]
    status, found = cluster(nodes, "--only=health", "--limits", tmp_path / "site.yaml")
    assert found == [set()] * (len(ports) - len(last)) + last
    assert status == (0 if not last else 1 if SHORT in last[0] else 3)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("board", "limits", "wanted"),
    [(1, "", {SHORT}), (2, "", set()), (1, "{metric: tcp/interface_rate, min: 25}", set())],
)
def test_a_frontend_is_held_to_its_like(cluster, build, tmp_path, board, limits, wanted):
    (tmp_path / "site.yaml").write_text(f"extends: default\nlimits: [{limits}]")
    nodes = [machine(build, tmp_path, number, [], 100) for number in range(2)]
    nodes.append(machine(build, tmp_path, 2, [], 25, board))
    args = ("--only=health,tcp", "--set=tcp.seconds=3ms", "--limits", tmp_path / "site.yaml")
    assert cluster(nodes, *args) == (len(wanted), [set(), set(), wanted])
