"""`assay report --brief` and `--host`."""

import base64
import gzip
import hashlib
import json
import random
import re
import subprocess

import pytest
from conftest import ROOT
from healthy_nodes import load, of_type, write
from rigs.browser import browser  # noqa: F401
from stored_run import StoredRun

SECTIONS = ["Findings", "Summary", "The node", "GPU information", "Health check", "Memory and link"]
SECTIONS += ["Compute throughput", "Stress test", "Collectives", "RDMA", "Training", "Sign-off"]


def whole(node="n01"):
    """A healthy run, in which whatever else `full` has is left out for a reason."""
    records = load(node=node, fresh=node != "n01")
    names = re.findall(r"bench: ([\w-]+)", (ROOT / "data/suites/full.yaml").read_text())
    lacking = sorted(set(names) - {step["bench"] for step in records[0]["plan"]})
    records[0]["not_planned"] = [{"bench": name, "reason": "not here"} for name in lacking]
    return records


def figures(records, check, part=None):
    found = [m for m in of_type(records, "metric") if f"{m['bench']}/{m['name']}" == check]
    return [metric for metric in found if part in (None, metric["part"])]


def opening(text):
    return text.split("\n## ")[0]


def row(text, name):
    line = next(line for line in text.splitlines() if line.startswith(f"| {name} |"))
    return line[2:-2].split(" | ")[1:]


def ruined(node="n01"):
    """Faults on every part, every kind of caveat, and many more figures than there is room for."""
    records, chance = whole(node), random.Random(1)
    records[0] |= {"suite": "mine", "partial": {"skip": "dcgm", "set": "burn.seconds=1," * 20}}
    for metric in of_type(records, "metric"):
        metric["value"] = chance.choice([None, metric["value"] / 3, metric["value"] + 1])
    for metric in figures(records, "collective/busbw"):
        for kind in ("half", "double", "int8", "int32", "int64", "uint8"):
            records.insert(-1, {**metric, "params": {**metric["params"], "type": kind}})
    stamp = {"node": node, "run": "log"}
    records += [{"type": "run", "format": 1, "suite": "import", "tool": "gpu-burn", **stamp}]
    return records


@pytest.fixture
def brief(assay, tmp_path):
    def run(records, *args, status=0, **options):
        write(records, tmp_path / "run/results.jsonl")
        done = assay("report", "run", "--brief", *args, **options)
        assert done.returncode == status, done.stderr + opening(done.stdout)
        return done.stdout

    return run


def test_a_healthy_node_has_every_section_its_serials_and_each_figure_beside_its_limit(brief):
    records = whole()
    text = brief(records)
    headings = re.findall(r"^## (.*)", text, re.M)
    assert [next(s for s in SECTIONS if h.startswith(s)) for h in headings if "Host" not in h] == (
        SECTIONS
    )
    assert "**Verdict: PASS for n01**" in text and len(text.splitlines()) <= 160
    for part in of_type(records, "part"):
        assert part.get("serial", part.get("uuid", "")) in text
    read = sorted(figures(records, "hbm/read"), key=lambda metric: metric["part"])
    assert row(text, "hbm/read")[:8] == [f"{metric['value']:.0f}" for metric in read]
    assert row(text, "hbm/read")[-2:] == [">= 3023", "PASS"]
    assert "- Limits: default" in text and "nic2 (mlx5_4)" in text and "burn: 10 min" in text
    assert re.search(r"Not tested\*\*: .*dcgm.* \(not here\).*network between nodes", opening(text))
    assert "| Supplier | ___" in text and "| Customer | ___" in text


def test_a_ruined_node_still_fits_and_names_every_bad_gpu(brief):
    text = brief(ruined(), status=1)
    assert len(text.splitlines()) <= 160 and "more in the whole report" in text
    assert all(any(h.startswith(s) for h in re.findall("^## (.*)", text, re.M)) for s in SECTIONS)
    gpus = text.split("## GPU information")[1]
    assert [row(gpus, f"gpu{i}")[0] for i in range(8)] == ["**FAIL**"] * 8
    assert "FAIL (partial, shortened, imported" in text and "Missing evidence" in opening(text)


def skip_dcgm(records):
    records[0]["partial"] = {"skip": "dcgm"}


def burn_briefly(records):
    figures(records, "burn/bf16", "gpu5")[0]["params"]["seconds"] = 30


def train_briefly(records):
    for metric in figures(records, "train/tokens_per_s"):
        metric["params"]["steps"] = 20


def add_log(records):
    run = StoredRun(gpus=0)
    run.header = {"format": 1, "suite": "import", "tool": "nccl-tests"}
    run.metrics = figures(records, "collective/busbw")[-1:]
    records += run.records()


@pytest.mark.parametrize(
    "edit, qualifier, said",
    [
        (skip_dcgm, "partial", "skip dcgm"),
        (burn_briefly, "shortened", "burn ran 30 s of 10 min"),
        (train_briefly, "shortened", "train ran 20 of 100 steps"),
        (lambda records: records[0].update(suite="standard"), "shortened", "acceptance suite"),
        (lambda records: records[0].update(not_planned=[]), "shortened", "it lacks"),
        (add_log, "imported", "nccl-tests"),
    ],
)
def test_less_than_a_whole_run_says_so_at_the_top_and_where_it_is_signed(
    brief, edit, qualifier, said
):
    records = whole()
    edit(records)
    text = brief(records)
    assert f"Verdict: PASS ({qualifier}) for n01" in opening(text) and said in opening(text)
    assert f"PASS ({qualifier})" in text.split("## Sign-off")[1]


def test_a_fault_of_no_benchmark_fails_the_health_check(brief):
    records = whole()
    event = {"type": "event", "kind": "xid", "part": "gpu2", "detail": {"code": 79}}
    records.insert(-1, {**event, "node": "n01", "run": records[0]["run"]})
    assert "## Health check: FAIL" in brief(records, status=1)


def test_a_run_that_was_cut_off_is_incomplete(brief):
    text = brief(whole()[:-1], status=3)
    assert "Verdict: INCOMPLETE" in text and "**Missing evidence**: run" in opening(text)
    assert "| **INCOMPLETE** | run |" in text.split("## Summary")[1]


@pytest.mark.parametrize(
    "line, said",
    [
        ("{metric: hbm/read, min: 2900}", "held to 2900, and not to 3023"),
        ("{metric: health/ecc.uncorrected, required: false}", "need not be readable"),
    ],
)
def test_a_limit_that_the_site_loosened_is_at_the_top(brief, tmp_path, line, said):
    (tmp_path / "site.yaml").write_text(f"limits: [{line}]")
    text = brief(whole(), "--limits", tmp_path / "site.yaml")
    assert "PASS (limits loosened)" in opening(text) and said in opening(text)
    assert "- Limits: site.yaml," in text


def test_data_of_the_sites_own_is_told_even_after_the_run(assay, tmp_path):
    env = {"ASSAY_DATA_DIR": tmp_path}
    assay("bench", "hbm", "--backend", "host", "--size", "256K", "-o", "out", env=env)
    top = opening(assay("report", "out", "--brief").stdout)
    assert "host only, limits loosened" in top and "ASSAY_DATA_DIR" in top


def test_other_limits_cannot_quietly_replace_those_of_the_run(brief):
    records = whole()
    rule = {"metric": "hbm/read", "min": "3300", "layer": 1, "at": "contract.yaml:3"}
    records[0]["limits"] = {"limits": [rule]}
    assert "- Limits: contract.yaml," in brief(records, status=1)
    top = opening(brief(records, "--limits", "default"))
    assert "PASS (judged again)" in top and "stored with the run (contract.yaml)" in top


@pytest.mark.parametrize("names", [["a b"], ["-a", "it's"], [f"long{i:040}" for i in range(6)]])
def test_the_printed_command_gives_the_printed_digest(assay, tmp_path, names):
    for i, name in enumerate(names):
        StoredRun(f"n{i}", gpus=1).write(tmp_path / name)
    text = assay("report", "--brief", "--format", "table", "--", *names).stdout
    digest = re.search(r"SHA-256 +(\w{64})", text)[1]
    command = re.search(r"  (sha256sum .*)", text)[1].replace("FILE...", "long*")
    done = subprocess.run(["sh", "-c", command], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout.split()[0].decode() == digest


@pytest.mark.parametrize(
    "args, message",
    [
        (["-", "--brief"], "not a pipe"),
        (["-", "--host", "n01"], "not a pipe"),
        (["run", "--brief", "-o", "x.json"], "md, html or table"),
        (["run", "--brief", "--part", "gpu0"], "--part"),
        (["run", "--host", "n02"], "no node is called 'n02'"),
        (["absent", "--brief"], "absent: No such file"),
    ],
)
def test_what_cannot_be_certified_is_refused(assay, tmp_path, args, message):
    stored = StoredRun(gpus=1).write(tmp_path / "run").read_text()
    done = assay("report", *args, input=stored)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


@pytest.fixture
def delivery(tmp_path):
    """Six nodes that all hold their limits, of which n4 is 3% behind its peers."""
    records = []
    for i in range(6):
        node = whole(f"n{i}")
        needless = re.compile(r"(pcie|port|throttle|rows|sram|nvlink)\.|.*(kernel|gpu-gpu|p99)")
        node = [r for r in node if r["type"] != "sample" and not needless.match(r.get("name", ""))]
        for metric in figures(node, "hbm/read"):
            metric["value"] *= 0.97 if i == 4 else 1
        if i == 2:
            burn_briefly(node)
        records += node
    write(records, tmp_path / "delivery/results.jsonl")
    return records


def test_a_cluster_has_a_row_a_node_and_is_no_better_than_its_worst(assay, delivery):
    done = assay("report", "delivery", "--brief")
    first_page, nodes = done.stdout.split("## Nodes, worst first")
    assert done.returncode == 1 and "FAIL (shortened) for 6 nodes: 1 FAIL, 5 PASS" in first_page
    assert "## Sign-off" in first_page and "learned from all 6 nodes" in first_page
    assert row(first_page, "hbm/read")[-1] == "**FAIL**" and "burn ran 30 s" in opening(first_page)
    assert row(first_page, "burn/bf16")[0] == "6"
    assert re.findall(r"^\| (n\d) ", nodes, re.M) == ["n4", "n0", "n1", "n2", "n3", "n5"]
    for part in of_type(delivery, "part"):
        assert part.get("serial", "") in row(nodes, part["node"])[-1]


def test_one_node_of_a_cluster_keeps_the_verdict_that_its_peers_gave_it(assay, delivery):
    slow = assay("report", "delivery", "--host", "n4", "--brief")
    assert slow.returncode == 1 and "FAIL" in row(slow.stdout, "hbm/read")[0]
    assert float(row(slow.stdout, "hbm/read")[-2].split()[1]) > 3150
    lines = assay("report", "delivery", "--host", "n3", "--format", "jsonl")
    assert lines.returncode == 0
    assert {json.loads(line)["node"] for line in lines.stdout.splitlines()} == {"n3"}


def test_the_operators_targets_fail_a_healthy_h100_only_where_the_manual_says(assay, tmp_path):
    write(load(), tmp_path / "run")
    done = assay("judge", "run", "--limits", "h100-targets", "--format", "json")
    (node,) = json.loads(done.stdout)["nodes"]
    failed = {finding["check"] for finding in node["findings"] if finding["status"] == "FAIL"}
    assert failed == {"gemm/fp32.burst", "gemm/tf32.burst"}
    held = {f["name"]: f.get("min", f.get("max")) for f in node["figures"]}
    targets = {"fp32.burst": 54, "tf32.burst": 444, "fp16.burst": 734, "bf16.burst": 745}
    targets |= {"write_bw": 47, "read_bw": 47, "write_lat": 2, "read_lat": 3.5}
    assert {name: held[name] for name in targets} == targets and held["fp8.burst"] >= 1400


def test_the_example_bears_the_digest_of_the_results_beside_it():
    packed = (ROOT / "examples/results.jsonl.gz").read_bytes()
    assert hashlib.sha256(packed).hexdigest() in (ROOT / "examples/certificate.md").read_text()
    assert json.loads(gzip.decompress(packed).splitlines()[0])["backend"] == "cuda"


@pytest.mark.rig
@pytest.mark.heavy
@pytest.mark.xdist_group("browser")
def test_paper_takes_two_pages_for_a_node_and_one_before_a_clusters_rows(
    brief,
    browser,  # noqa: F811
    tmp_path,
):
    def pages(width, height):
        pdf = browser.call("Page.printToPDF", paperWidth=width, paperHeight=height)["data"]
        return len(re.findall(rb"/Type /Page\b(?!s)", base64.b64decode(pdf)))

    node = ruined()
    other = ruined("n02")
    for records in (node, node + other):
        brief(records, "-o", "page.html", status=1)
        browser.open(tmp_path / "page.html")
        assert pages(8.5, 11) == pages(8.27, 11.69) == 2
