"""Which limits hold for whose kernels, and what a GPU with fp4 does without the library."""

import json

import pytest
from faulty import rig
from rocm.node import mi300x_node
from rocm.rig import bench, metrics
from standin.node import make_node
from stored_run import StoredRun

DEEP = "2816x6144x16384"
# The default shape on a 132-SM Hopper, its peak, and its limit.
SUSTAINED = {
    "fp64": (DEEP, 66.9, 50),
    "fp32": ("8192x8192x8192", 66.9, 44.1),
    "tf32": (DEEP, 535, 330),
    "fp16": (DEEP, 1070, 608),
    "bf16": (DEEP, 1070, 633),
    "fp8": (DEEP, 2141, 1214),
    "int8": (DEEP, 2141, 1272),
}


def store(path, kernels, value, dtype="bf16", node="n01", hour=0):
    """One sustained figure of an H100. `old` is the method of releases that named no layout."""
    shape, peak, _ = SUSTAINED[dtype]
    run = StoredRun(node, gpus=1)
    run.parts[0] |= {"pci_id": "10de:2330", "units": 132}
    run.metrics, run.others = [], []
    params = {"shape": shape, "data": "normal", "seconds": 2}
    params |= {} if kernels == "old" else {"layout": "TN"}
    params |= {} if kernels in ("old", "vendor") else {"kernels": kernels}
    run.add("gemm", f"{dtype}.sustained", "gpu0", value, "TFLOPS", peak=peak, params=params)
    records = [record | {"run": f"r{hour}"} for record in run.records()]
    records[0]["start"] = f"2026-01-01T{12 + hour}:00:00Z"
    for record in (records[0], records[-1]):
        record["time"] += 3600 * hour
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def grade(assay, *files, limits="default"):
    done = assay("judge", *files, "--limits", limits, "--format=json")
    found = {f["status"] for f in rig.findings(done) if "gemm" in f["check"] + f["message"]}
    return next((s for s in ("FAIL", "INCOMPLETE", "WARN") if s in found), "PASS")


@pytest.mark.parametrize("dtype", SUSTAINED)
def test_a_sustained_limit_fails_only_kernels_that_it_was_measured_with(assay, tmp_path, dtype):
    _, peak, limit = SUSTAINED[dtype]
    path = tmp_path / "r.jsonl"
    for kernels, value, expected in [
        ("old", 0.99 * limit, "FAIL"),
        ("vendor", 0.99 * limit, "FAIL"),
        ("bulk", limit, "PASS"),
        ("bulk", 0.99 * limit, "FAIL" if dtype in ("bf16", "fp8") else "WARN"),
        ("bulk", 0.29 * peak, "FAIL"),
    ]:
        assert grade(assay, store(path, kernels, value, dtype)) == expected, (kernels, value)


@pytest.mark.parametrize(
    ("kernels", "value", "expected"),
    [("portable", 200, "FAIL"), ("bulk", 500, "FAIL"), ("bulk", 690, "PASS")],
)
def test_losing_the_library_clears_no_failure(assay, tmp_path, kernels, value, expected):
    first = store(tmp_path / "a.jsonl", "old", 500, "fp16")
    again = store(tmp_path / "b.jsonl", kernels, value, "fp16", hour=1)
    assert grade(assay, first, again) == expected


@pytest.mark.parametrize("later_node", ["n01", "n02"])
@pytest.mark.parametrize(
    ("failed_on", "passed_on", "expected"),
    [
        ("vendor", "portable", "FAIL"),
        ("bulk", "portable", "FAIL"),
        ("portable", "portable", "PASS"),
        ("portable", "vendor", "PASS"),
        ("vendor", "bulk", "PASS"),
    ],
)
def test_a_lighter_load_clears_no_wrong_data(
    assay, tmp_path, failed_on, passed_on, expected, later_node
):
    first = store(tmp_path / "a.jsonl", failed_on, 700)
    records = [json.loads(line) for line in first.read_text().splitlines()]
    for record in records:
        if record["type"] == "metric":
            record |= {"type": "event", "kind": "mismatch", "message": "gemm is wrong"}
            record["detail"] = record.pop("params")
        if record["type"] == "outcome":
            record |= {"status": "failed", "reason": "gemm is wrong"}
    first.write_text("".join(json.dumps(record) + "\n" for record in records))
    again = store(tmp_path / "b.jsonl", passed_on, 700, hour=1)
    again.write_text(again.read_text().replace('"n01"', f'"{later_node}"'))
    assert (grade(assay, first, again) == "FAIL") == (expected == "FAIL")


@pytest.mark.parametrize(
    ("method", "expected"), [("", "INCOMPLETE"), (", method: {kernels: portable}", "FAIL")]
)
def test_a_sites_minimum_reaches_portable_kernels_by_name(assay, tmp_path, method, expected):
    limits = tmp_path / "site.yaml"
    limits.write_text(f"extends: default\nlimits: [{{metric: gemm/*, min: 650{method}}}]\n")
    assert grade(assay, store(tmp_path / "r.jsonl", "portable", 390), limits=limits) == expected


def test_portable_kernels_lower_no_limit_that_is_learned_from_the_library(assay, tmp_path):
    fleet = [
        store(tmp_path / f"{kernels}{i}.jsonl", kernels, value + i, node=f"{kernels}{i}")
        for kernels, value in (("vendor", 800), ("portable", 390))
        for i in range(8)
    ]
    limits = tmp_path / "learned.yaml"
    limits.write_text(assay("baseline", *fleet).stdout)
    assert grade(assay, store(tmp_path / "r.jsonl", "vendor", 650), limits=limits) == "FAIL"
    assert grade(assay, fleet[-1], limits=limits) != "FAIL"


def test_fp4_is_not_planned_without_the_library_unless_it_is_demanded(build, tmp_path):
    node = make_node(tmp_path, 1)
    node.gpus[0]["arch"] = "sm_100"
    (tmp_path / "site.yaml").write_text("require: [gemm]\n")

    def run(*words, optional=True, hidden=True, **options):
        options |= {"shape": "8x8x8", "mode": "sustained", "seconds": "1ms"}
        step = {"bench": "gemm", "optional": optional, "options": options}
        (tmp_path / "suite.yaml").write_text(json.dumps({"steps": [step]}))
        env = node.env() | ({"STANDIN_NO_BLAS": "1"} if hidden else {})
        return rig.run(build, tmp_path, "run", "suite.yaml", "--format=md", *words, env=env)

    done = run()
    assert "Not planned: gemm/fp4 (cuBLASLt is not installed)" in done.stdout
    assert done.returncode == 0
    done = run("--limits=site.yaml")
    assert "gemm ran without fp4" in done.stdout and done.returncode == 3
    for done in (run(optional=False), run(hidden=False), run(types="fp4"), run("--only=gemm")):
        assert "Not planned" not in done.stdout and "fp4: " in done.stdout
        assert done.returncode == 3


def test_the_short_rounds_that_load_hbms_kernels_leave_its_arrays_whole(assay, tmp_path):
    found = metrics(bench(assay, mi300x_node(tmp_path, gpus=1), "hbm", "--size=128K"), "hbm")
    assert [m["params"]["bytes"] for m in found] == [128 << 10] * 4


def test_a_choice_made_in_bursts_leaves_the_sustained_method_alone(assay, tmp_path):
    node = mi300x_node(tmp_path, gpus=1)
    gemm = {"transposed": ["fp32"], "also_sustained": ["bf16"], "sustained": {"fp32": "16x16x128"}}
    model = {"pci_ids": [node.gpus[0]["pci_id"]], "gemm": gemm}
    (tmp_path / "gpus.yaml").write_text(json.dumps({"models": {"mi300x": model}}))

    def with_model(*args, env):
        return assay(*args, env=env | {"ASSAY_DATA_DIR": tmp_path})

    words = ["--types=fp32", "--mode=sustained", "--seconds=1ms", "--data=uniform"]
    (product,) = metrics(bench(with_model, node, "gemm", *words), "gemm")
    assert (product["params"]["shape"], product["params"]["layout"]) == ("16x16x128", "TN")
