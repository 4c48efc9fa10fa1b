"""The standard suite on AMD nodes with real machines' topologies. Its kernels run on the CPU."""

import json
import re

import pytest
from conftest import ROOT, need
from rocm.captures import NODES, cpx_node
from rocm.node import emulated
from rocm.rig import findings

SHORT = """
    hbm.size=64K host-link.size=64K host-link.executors=copy-engine pipes.pipes=int32
    pipes.length=1us pipes.launches=1 memtest.size=64K memtest.patterns=address
    gemm.shape=16x16x128 gemm.types=bf16
    gemm.data=uniform gemm.seconds=1ms peer-link.size=1M peer-link.patterns=one_way
    burn.seconds=10ms burn.shape=16x16x128 burn.memory=16K
    sdc.seconds=1ms sdc.length=1us sdc.units=int32
""".split()
LINKS = ("--only", "health,host-link,launch,peer-link")


def run_standard(assay, tmp_path, node, *args):
    """Each CU costs CPU time, so chips and catalog are cut to one. The stand-in RCCL joins no two
    processes, so `collective` is left out, and launches are timed by the real clock."""
    need(emulated("gfx942"), "clang 19 or 22 on x86-64, for the AMD kernels")
    for gpu in node.gpus:
        gpu |= {"arch": "gfx942", "units": 1}
    (tmp_path / "data").mkdir()
    catalog = (ROOT / "data/gpus.yaml").read_text()
    (tmp_path / "data/gpus.yaml").write_text(re.sub(r"units: \d+", "units: 1", catalog))
    (tmp_path / "untimed.yaml").write_text(
        "{extends: default, limits: [{metric: launch/*, max: 1e9, siblings: 1e9%}]}"
    )
    words = ("run", "standard", "--set", ",".join(SHORT), "--limits", "untimed.yaml", "-o", "out")
    words += ("--skip", "collective", "--format", "json", *args)
    return assay(*words, env=node.env() | {"ASSAY_DATA_DIR": tmp_path / "data"})


def pairs(tmp_path):
    records = map(json.loads, (tmp_path / "out/results.jsonl").read_text().splitlines())
    return [r for r in records if r["type"] == "metric" and r["bench"] == "peer-link"]


@pytest.mark.parametrize("name", ["mi210", "mi300x", "mi355x"])
def test_the_standard_suite_passes_healthy_gpus(assay, tmp_path, name):
    """Two of the eight, which each take seconds of CPU time. The stand-in draws no power under
    load, and no limit is meant for work this small."""
    done = run_standard(assay, tmp_path, NODES[name](tmp_path), "--devices", "0,4")
    assert done.returncode == 0, findings(done, "FAIL", "INCOMPLETE")
    warned = {check.split("/")[0] for check, _ in findings(done, "WARN") if check != "burn/power"}
    assert warned <= {"speed"}


@pytest.mark.parametrize(
    ("name", "paths"),
    [("mi210", {"xgmi": 24, "pcie": 32}), ("mi300x", {"xgmi": 56}), ("mi355x", {"xgmi": 56})],
)
def test_the_links_of_a_healthy_node_pass(assay, tmp_path, name, paths):
    done = run_standard(assay, tmp_path, NODES[name](tmp_path), *LINKS)
    assert done.returncode == 0, findings(done, "FAIL", "INCOMPLETE")
    assert {check for check, _ in findings(done, "WARN")} <= {"speed"}
    taken = [record["params"]["path"] for record in pairs(tmp_path)]
    assert {path: taken.count(path) for path in taken} == paths


def test_the_standard_suite_names_wrong_data_and_a_dead_link(assay, tmp_path):
    node = NODES["mi355x"](tmp_path)
    node.gpus[2]["flips"] = 1
    node.gpus[5]["ports_up"] = 0x7E
    done = run_standard(assay, tmp_path, node, *LINKS)
    failed = findings(done, "FAIL")
    assert done.returncode == 1 and ("host-link", "gpu2") in failed
    assert ("peer-link", "gpu2") in failed
    assert {part for _, part in failed} == {"gpu2", "gpu5"}, failed


def test_the_standard_suite_does_not_pass_partitions_untested(assay, tmp_path):
    done = run_standard(assay, tmp_path, cpx_node(tmp_path))
    assert done.returncode == 3 and "not SPX" in done.stdout and not findings(done, "FAIL")
