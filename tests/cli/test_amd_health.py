"""AMD nodes through info, check and monitor, on stand-in ROCm libraries."""

import json

import pytest
from rocm.node import FAILS, mi250x_node, mi300x_node
from rocm.rig import findings
from standin.node import rising

UNPROVEN = "not yet proven on hardware"


def check(assay, node, status, *args):
    done = assay("check", "--format", "json", *args, env=node.env())
    assert done.returncode == status, findings(done, "FAIL", "INCOMPLETE")
    return done


def gpus_of(assay, node, **env):
    parts = json.loads(assay("info", "--format", "json", env=node.env() | env).stdout)["parts"]
    return [part for part in parts if part["kind"] == "gpu"]


def test_a_healthy_mi300x_node_passes_and_every_report_says_unproven(assay, tmp_path):
    node = mi300x_node(tmp_path)
    done = check(assay, node, 0, "--expect-gpus", 8)
    assert json.loads(done.stdout)["verdict"] == "PASS"
    assert UNPROVEN in findings(done, "INFO")["unproven", "host"]["message"]
    figures = {figure["name"] for figure in json.loads(done.stdout)["nodes"][0]["figures"]}
    assert "throttle.hw_slowdown" in figures and "throttle.hw_power_brake" not in figures
    env = node.env()
    for form in ("table", "md", "html"):
        assert UNPROVEN in " ".join(assay("check", "--format", form, env=env).stdout.split())

    text = assay("info", env=env).stdout
    assert text.count("gfx942, 304 CUs, SPX/NPS1, 192.0 GiB") == 8
    assert text.count("7 of 7 xGMI links up") == 8 and text.count(" X1") == 56
    assert "smi AMD SMI" in text and "hip 7.0.51831" in text and UNPROVEN in text


@pytest.mark.parametrize("release", [5, 7])
@pytest.mark.heavy
def test_sixteen_mi250x_devices_with_unequal_links(assay, tmp_path, release):
    node = mi250x_node(tmp_path, release)
    gpus = gpus_of(assay, node)
    assert [len(gpu["links"]) for gpu in gpus] == [7] * 16
    assert len({gpu["serial"] for gpu in gpus}) == 8 and len({gpu["uuid"] for gpu in gpus}) == 16
    if release > 5:
        text = " ".join(assay("info", env=node.env()).stdout.split())
        assert "gpu0 - X4 X1 cpu cpu cpu X2 cpu" in text
    assert not findings(check(assay, node, 0), "WARN")

    node.link(4, 5, 0)
    node.gpus[9]["temperature_c"] = 100
    node.gpus[11]["ecc"]["gfx"]["uncorrected"] = 1
    node.gpus[12]["throttle_flags"] = 1 << 47 | 1
    expected = {("health/xgmi.up", "gpu4"), ("health/xgmi.up", "gpu5")}
    expected |= {("health/temperature", "gpu9"), ("health/ecc.uncorrected", "gpu11")}
    if release > 5:
        expected.add(("health/throttle.hw_slowdown", "gpu12"))
    assert findings(check(assay, node, 1), "FAIL").keys() == expected


def test_each_fault_of_an_mi300x_names_its_gpu(assay, tmp_path):
    node = mi300x_node(tmp_path)
    gpus = node.gpus
    gpus[0]["ecc"]["umc"]["deferred"] = 2
    gpus[1]["ecc"]["xgmi"]["uncorrected"] = 1
    gpus[2]["bad_pages"] = "RRPF"
    gpus[3]["ports_up"] = 0xDE
    gpus[4]["slot"] = {"width": 8}
    gpus[5] |= {"prochot_ticks": rising(500), "memory_heat_ticks": rising(500)}
    gpus[6] |= {"power_limit_w": 600, "level": 1, "xgmi_width": 8, "power_ticks": rising(900)}
    gpus[7]["ecc_blocks"] = 0
    done = check(assay, node, 1)
    failed = findings(done, "FAIL")
    assert failed.keys() == {
        ("health/ecc.uncorrected", "gpu0"),
        ("health/ecc.xgmi.uncorrected", "gpu1"),
        ("health/pages.pending", "gpu2"),
        ("health/xgmi.up", "gpu3"),
        ("health/pcie.width", "gpu4"),
        ("health/pcie.upstream.width", "gpu4"),
        ("health/throttle.hw_slowdown", "gpu5"),
        ("health/ecc.enabled", "gpu7"),
    }
    assert "umc block (HBM)" in failed["health/ecc.uncorrected", "gpu0"]["message"]
    assert "down: link 5" in failed["health/xgmi.up", "gpu3"]["message"]
    assert findings(done, "WARN").keys() == {
        ("health/pages.retired", "gpu2"),
        ("health/throttle.thermal", "gpu5"),
        ("health/power_limit", "gpu6"),
        ("health/throttle.clock_setting", "gpu6"),
        ("health/xgmi.rate", "gpu6"),
    }


def test_the_kernel_log_live_and_imported(assay, tmp_path):
    node = mi300x_node(tmp_path)
    for index, text in [
        (0, "{1}socket: 0, die: 1, 1 new uncorrectable hardware errors detected in umc block"),
        (1, "2 uncorrectable hardware errors detected in xgmi_wafl block"),
        (2, "GPU reset(2) failed"),
        (
            3,
            "[gfxhub0] no-retry page fault (src_id:0 ring:0 vmid:8 pasid:32769, for process "
            "python pid 4242 thread python pid 4242)",
        ),
        (4, "ring sdma0.1 timeout, signaled seq=11, emitted seq=13"),
        (5, "socket: 5, die: 0, 3 correctable hardware errors detected in umc block"),
        (6, "0 uncorrectable hardware errors detected in gfx block"),
        (6, "socket: 6, die: 0, 0 new uncorrectable hardware errors detected in umc block"),
        (7, "ring comp_1.0.0 uses VM inv eng 1 on hub 0"),
    ]:
        node.log(index, text)
    done = check(assay, node, 1)
    fatal = ["amdgpu/uncorrectable", "amdgpu/link-error", "amdgpu/reset-failed"]
    assert findings(done, "FAIL").keys() == {(name, f"gpu{i}") for i, name in enumerate(fatal)}
    warned = findings(done, "WARN")
    assert warned.keys() == {("amdgpu/page-fault", "gpu3"), ("amdgpu/hang", "gpu4")}
    assert "python" in warned["amdgpu/page-fault", "gpu3"]["message"]
    assert ("amdgpu/corrected", "gpu5") in findings(done, "INFO")

    (tmp_path / "dmesg").write_text(
        "".join(f"[ 8390.785329] {line}\r\n" for line in node.kernel_log)
    )
    failed = findings(assay("judge", "dmesg", "--format", "json"), "FAIL")
    assert failed.keys() == {(name, node.gpus[i]["pci"]) for i, name in enumerate(fatal)}


def test_gpus_that_cannot_be_tested_say_why(assay, tmp_path):
    node = mi300x_node(tmp_path)
    node.gpus[1]["partitions"] = 8
    node.gpus[2]["processes"] = 2
    node.gpus[3] |= {"off_bus": True, "revision": FAILS}
    node.gpus[7]["withheld"] = True
    gpus = gpus_of(assay, node)
    states = [{k: g[k] for k in ("unusable", "busy", "missing", "hidden") if k in g} for g in gpus]
    assert [list(state) for state in states] == [
        [],
        ["unusable"],
        ["busy"],
        ["missing"],
        [],
        [],
        [],
        ["hidden"],
    ]
    assert "not SPX" in states[1]["unusable"] and gpus[1]["partition"] == "CPX/NPS1"
    assert states[2]["busy"].startswith("2 other processes")
    assert ("inventory", "gpu3") in findings(check(assay, node, 1), "FAIL")

    node = mi300x_node(tmp_path, gpus=2, release=5)
    assert (
        gpus_of(assay, node, HIP_VISIBLE_DEVICES="1")[0]["hidden"]
        == "HIP_VISIBLE_DEVICES leaves it out"
    )
    node.gpus[0]["ecc"]["sdma"]["uncorrected"] = FAILS
    assert ("health/ecc.uncorrected", "gpu0") in findings(check(assay, node, 3), "INCOMPLETE")

    done = assay("run", "quick", "--format", "json", env=node.env() | {"ASSAY_LIB_DIR": tmp_path})
    assert done.returncode == 3 and "no AMD driver answers" in done.stdout


def test_a_job_with_half_of_the_board_counts_all_links(assay, tmp_path):
    node = mi300x_node(tmp_path)
    for gpu in node.gpus[4:]:
        gpu |= {"withheld": True, "denied": True}
    assert not findings(check(assay, node, 0), "FAIL")

    node.gpus[1]["ports_up"] = 0xFA
    node.link(2, 6, 0)
    failed = findings(check(assay, node, 1), "FAIL")
    assert failed.keys() == {("health/xgmi.up", "gpu1"), ("health/xgmi.up", "gpu2")}
    assert all("6 links" in finding["message"] for finding in failed.values()), failed
    assert "down: link 2" in failed["health/xgmi.up", "gpu1"]["message"]


def test_monitor_on_both_libraries(assay, tmp_path):
    hot = mi300x_node(tmp_path / "a", gpus=2)
    hot.gpus[1] |= {"chip_heat_ticks": rising(200), "power_ticks": rising(900), "power_w": 749}
    seen = []
    for node in (hot, mi250x_node(tmp_path / "b", release=5)):
        done = assay("monitor", "--count", 1, "--format", "jsonl", env=node.env())
        assert done.returncode == 0, done.stderr
        records = map(json.loads, done.stdout.splitlines())
        seen.append({r["part"]: r for r in records if r["type"] == "sample"})
    assert seen[0]["gpu0"]["throttle"] == [] and seen[0]["gpu1"]["power_w"] == 749
    assert seen[0]["gpu1"]["throttle"] == ["power_cap", "thermal"]
    assert seen[1]["gpu14"]["power_w"] == 92 and "power_w" not in seen[1]["gpu15"]
    assert (seen[1]["gpu15"]["temperature_c"], seen[1]["gpu15"]["clock_mhz"]) == (41, 1700)
