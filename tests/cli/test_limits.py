"""Limits files, through the command line and with the shipped defaults."""

import json
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"


def store(path, figures, gpus=8):
    """A finished run on H100s; `figures` gives each GPU's metrics."""
    parts = [f"gpu{n}" for n in range(gpus)]
    metrics = [{"part": part, **metric} for n, part in enumerate(parts) for metric in figures(n)]
    plan = sorted({(metric["bench"], metric["part"]) for metric in metrics})
    records = [
        {"type": "run", "format": 1, "plan": [{"bench": b, "part": p} for b, p in plan]},
        *({"type": "part", "part": p, "kind": "gpu", "pci_id": "10de:2330"} for p in parts),
        *({"type": "metric", **metric} for metric in metrics),
        *(
            {"type": "outcome", "bench": b, "part": p, "step": step, "status": "ok"}
            for step, (b, p) in enumerate(plan, 1)
        ),
        {"type": "end"},
    ]
    path.write_text("".join(json.dumps({"node": "n01", "run": "r", **r}) + "\n" for r in records))
    return path


def speed(check, value, unit="GB/s", **more):
    bench, name = check.split("/")
    return {"bench": bench, "name": name, "value": value, "unit": unit, "better": "higher", **more}


def findings(done):
    (node,) = json.loads(done.stdout)["nodes"]
    return [(f["status"], f["check"], f["part"]) for f in node["findings"]]


def test_the_eight_gpu_set_lists_the_missing_evidence(assay, tmp_path):
    results = store(tmp_path / "r.jsonl", lambda n: [speed("host-link/h2d", 55, peak=63)])
    assert assay("judge", results).returncode == 0
    done = assay("judge", results, "--limits", "h100-8gpu", "--format", "json")
    assert done.returncode == 3
    required = ["peer-link", "dcgm", "collective", "rdma", "train"]
    assert findings(done) == [("INCOMPLETE", bench, "host") for bench in required]


@pytest.mark.parametrize(
    ("slow", "part", "cause"),
    [
        (lambda a, b: 6 in (a, b), "gpu6", "one GPU"),
        (lambda a, b: (a, b) == (2, 5), "gpu2", "one link"),
    ],
)
def test_the_default_limits_blame_a_gpu_or_a_link(assay, tmp_path, slow, part, cause):
    def row(a):
        link = {"peak": 450, "params": {"path": "nvswitch"}}
        return [
            speed("peer-link/one_way", 250 if slow(a, b) else 370, peer=f"gpu{b}", **link)
            for b in range(8)
            if b != a
        ]

    done = assay("judge", store(tmp_path / "r.jsonl", row), "--format", "json")
    assert findings(done) == [("FAIL", "peer-link/one_way", part)]
    assert json.loads(done.stdout)["nodes"][0]["findings"][0]["cause"].startswith(cause)


def test_the_documented_examples_do_what_the_page_says(assay, tmp_path):
    page = (DOCS / "limits.md").read_text()
    contract, looser, targets = re.findall(r"```yaml\n(.*?)```", page, re.S)
    site = tmp_path / "site.yaml"

    site.write_text(contract)
    results = store(
        tmp_path / "r.jsonl", lambda n: [speed("gemm/bf16.sustained", 670 - 2 * n, "TFLOPS")]
    )
    done = assay("judge", results, "--limits", site, "--format", "json")
    assert [part for status, _, part in findings(done) if status == "FAIL"] == ["gpu7", "gpu6"]

    site.write_text(looser)
    unreadable = {"bench": "health", "name": "ecc.uncorrected", "value": None}
    store(results, lambda n: [speed("host-link/h2d", 40, peak=63), unreadable], gpus=1)
    assert findings(assay("judge", results, "--format", "json")) == [
        ("INCOMPLETE", "health/ecc.uncorrected", "gpu0"),
        ("WARN", "host-link/h2d", "gpu0"),
    ]
    assert findings(assay("judge", results, "--limits", site, "--format", "json")) == [
        ("INFO", "limits", "host")
    ]

    site.write_text(targets)
    store(results, lambda n: [speed("gemm/tf32.burst", 430, "TFLOPS")])
    for limits, missed in (("h100-targets", True), (site, False)):
        done = assay("judge", results, "--limits", limits, "--format", "json")
        assert (("FAIL", "gemm/tf32.burst", "gpu0") in findings(done)) == missed


def test_a_mistake_is_bad_input_with_its_line(assay, tmp_path):
    results = store(tmp_path / "r.jsonl", lambda n: [speed("hbm/read", 3180)])
    (tmp_path / "site.yaml").write_text("extends: default\nlimits:\n- {metric: hbm/*, mni: 1}\n")
    done = assay("judge", results, "--limits", "site.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert "site.yaml:3: unknown key 'mni'" in done.stderr
