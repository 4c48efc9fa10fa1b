"""`nvidia-smi -q` as people save and send it. test_captures.py holds it to the live readings."""

import json
import random
import re

import pytest
from conftest import ROOT, need
from faulty import rig
from smi_agreement import assert_agreement, readings
from standin.captures import Capture, machine_file, nvlink_status

SEEDS = ROOT / "tests/fuzz/import"


@pytest.fixture
def text():
    return machine_file("h200-vm/nvidia-smi-q.txt").read_text()


@pytest.fixture
def xml():
    whole = machine_file("h200-vm/nvidia-smi-q-x.xml").read_text()
    return re.sub(r"(?s)\t*<supported_clocks>.*</supported_clocks>\n", "", whole)


@pytest.fixture
def judge(assay, tmp_path):
    """The exit status, with `nodes` by name, and `told` for the findings that count."""

    def run(dump, *args):
        (tmp_path / "dump").write_bytes(dump if isinstance(dump, bytes) else dump.encode())
        done = assay("judge", "dump", "--format", "json", *args)
        if done.stdout:
            done.nodes = {node["node"]: node for node in json.loads(done.stdout)["nodes"]}
            done.told = [f for f in rig.findings(done) if f["status"] != "INFO"]
            done.verdicts = {name: node["verdict"] for name, node in done.nodes.items()}
        return done

    return run


def changed(text, headings, label, value):
    """The text with another value for the first such label after those headings."""
    start = 0
    for heading in headings:
        start = text.index(f"  {heading}\n", start)
    rest, count = re.subn(rf"(?m)^( +{label} +: ).*", rf"\g<1>{value}", text[start:], count=1)
    assert count
    return text[:start] + rest


def failing(text):
    return changed(text, [], "Remapping Failure Occurred", "Yes")


def checks(done, status="FAIL"):
    return {(f["check"], f.get("part")) for f in done.told if f["status"] == status}


def test_the_text_the_xml_and_the_run_of_one_real_card_agree(assay, text, xml):
    dumps = [assay("import", "-", input=dump).stdout for dump in (text, xml)]
    live = machine_file("h200-vm/quick.jsonl").read_text()
    # That run was made before these were read.
    dumps = [re.sub(r'.*"name":"(repair\.|memory_unrepairable).*\n', "", dump) for dump in dumps]
    dumps, counts = zip(*(re.subn(r'"inforom":"G5[\d.]+",', "", d) for d in dumps), strict=True)
    assert counts == (1, 1)
    assert_agreement(*dumps, live)
    with pytest.raises(AssertionError, match="pcie.width"):
        assert_agreement(*dumps, re.sub('(pcie.width.*"value":)16', r"\g<1>8", live))


@pytest.mark.parametrize(
    ("headings", "label", "value", "path"),
    [
        (["Volatile"], "DRAM Uncorrectable", 3, "ecc_errors/volatile/dram_uncorrectable"),
        (["Aggregate"], "SRAM Uncorrectable SEC-DED", 2, "*/aggregate/sram_uncorrectable_secded"),
        (["Aggregate"], "DRAM Correctable", 7, "*/aggregate/dram_correctable"),
        (["ECC Mode"], "Pending", "Disabled", "ecc_mode/pending_ecc"),
        (["Remapped Rows"], "Pending", "Yes", "*/remapped_row_pending"),
        (["Remapped Rows"], "Uncorrectable Error", 4, "*/remapped_row_unc"),
        (["Remapped Rows"], "None", "1 bank(s)", "*/*/row_remapper_histogram_none"),
        (["Link Width"], "Current", "4x", "*/*/link_widths/current_link_width"),
        (["PCIe Generation"], "Max", 4, "*/*/pcie_gen/max_link_gen"),
        ([], "HW Thermal Slowdown", "Active", "*/clocks_event_reason_hw_thermal_slowdown"),
        ([], "HW Power Brake Slowdown", "Active", "*/clocks_event_reason_hw_power_brake_slowdown"),
        ([], "TPC Repair Pending", "Yes", "*/tpc_repair_pending"),
        ([], "GPU Recovery Action", "A word of a later driver", "gpu_recovery_action"),
        ([], "GPU C2C Mode", "Enabled", "c2c_mode"),
        (["Fabric"], "State", "In Progress", "fabric/state"),
    ],
)
def test_a_change_shows_alike_in_text_and_xml(assay, tmp_path, text, headings, label, value, path):
    capture = Capture("h200")
    dumps = [text, capture.write(tmp_path / "xml").read_text()]
    capture.set(0, path, value)
    capture.set(0, "fabric/status", "Success")
    after = changed(changed(text, headings, label, value), ["Fabric"], "Status", "Success")
    dumps += [after, capture.write(tmp_path / "xml").read_text()]
    found = [set(readings(assay("import", "-", input=dump).stdout).items()) for dump in dumps]
    assert found[2] - found[0] == found[3] - found[1] != set()


def test_an_old_drivers_layout_and_what_it_says_beside_the_report(assay, judge):
    dump = (SEEDS / "nvidia-smi.log").read_text()
    found = readings(assay("import", "-", input=dump).stdout)
    names = ["ecc.corrected", "pages.retired", "temperature", "power_limit", "throttle.thermal"]
    assert [found["gpu0", name] for name in names] == [
        (5, None),
        (3, None),
        (31, 87),
        (200, 250),
        (0, None),
    ]
    assert checks(judge(dump)) == {("health/inforom_corrupt", "gpu0"), ("inventory", "gpu1")}


SAVED = {
    "windows": lambda dump: b"\xef\xbb\xbf" + dump.replace("\n", "\r\n").encode(),
    "powershell": lambda dump: dump.replace("\n", "\r\n").encode("utf-16"),
    "pasted": lambda dump: f"n01:~$ nvidia-smi -q\n{dump.strip()}\nn01:~$ ",
    "quoted": lambda dump: re.sub("(?m)^", "> ", dump),
    "stamped": lambda dump: re.sub("(?m)^", "2026-05-22T15:49:02Z ", dump),
    "squeezed": lambda dump: re.sub(" +: ", ": ", dump).replace("    ", "\t").strip(),
    "one line": lambda dump: re.sub(r">\s+<", "><", dump),
}


@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved_it_gives_the_same_records(assay, tmp_path, text, xml, form):
    for dump in (text, xml):
        saved = SAVED[form](dump)
        (tmp_path / "saved").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
        (tmp_path / "clean").write_text(dump)
        found = [assay("import", name, "--node", "n").stdout for name in ("saved", "clean")]
        assert found[0].replace("saved", "clean") == found[1] != ""


def test_the_mixed_lines_of_many_hosts_are_read_apart(judge, text, xml):
    dumps = {
        "n1": text,
        "n2": failing(text),
        "n3": xml,
        "n4": "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
        "n5": "Unable to determine the device handle for GPU0000:20:00.0: Unknown Error",
    }
    lines = {
        host: dump.replace("0000000001", f"000000000{host[1]}").splitlines()
        for host, dump in dumps.items()
    }
    turns = [host for host in lines for _ in lines[host]]
    random.Random(1).shuffle(turns)
    done = judge("".join(f"{host}: {lines[host].pop(0)}\n" for host in turns))
    assert done.verdicts == dict(zip(dumps, "PASS FAIL PASS INCOMPLETE FAIL".split(), strict=True))
    assert checks(done) == {("health/rows.failed", "gpu0"), ("inventory", "0000:20:00.0")}


def test_joined_dumps_keep_each_failure_with_its_card(judge, text):
    assert judge(failing(text) + text).verdicts == {"dump": "FAIL"}
    other = failing(text).replace("0000000001", "0000000002")
    assert judge(text + other).verdicts == {"dump": "PASS", "dump (machine 2)": "FAIL"}


def test_a_healthy_dump_that_is_cut_anywhere_is_incomplete(judge, text, xml):
    chance = random.Random(2)
    for dump, first, last in ((text, "Timestamp", "Processes"), (xml, "<timestamp", "</nvidia")):
        cuts = [chance.randrange(dump.index(first), dump.index(last)) for _ in range(15)]
        for cut in [*cuts, *(dump.rindex("\n", 0, cut) + 1 for cut in cuts[:5])]:
            done = judge(dump[:cut])
            assert done.returncode == 3 and "cut off" in done.stdout, dump[:cut][-200:]


def test_a_fault_before_the_cut_fails(judge, text):
    assert judge(failing(text).partition("GPU Current Temp")[0]).returncode == 1


def test_a_dump_of_some_gpus_or_without_indentation_is_incomplete(judge, text):
    for dump, why in (
        (re.sub("(Attached GPUs +: )1", r"\g<1>8", text), "8 GPUs are attached, and shows 1"),
        (re.sub("(?m)^ +", "", failing(text)), "indentation"),
    ):
        done = judge(dump)
        assert done.returncode == 3 and why in done.stdout


def test_a_subset_is_judged_as_partial(judge, text):
    head = text[: text.index("    Product Name")]
    subset = head + text[text.index("    ECC Mode") : text.index("    Retired Pages")] + "\n"
    done = judge(subset)
    assert (done.returncode, done.told, done.nodes["dump"]["partial"]) == (0, [], True)
    done = judge(changed(subset, ["Volatile"], "DRAM Uncorrectable", 1))
    assert checks(done) == {("health/ecc.uncorrected", "gpu0")}
    assert judge(head + "    Accounting Mode : Disabled\n\n").returncode == 3


@pytest.mark.parametrize(
    ("label", "value", "status"),
    [
        ("Fan Speed", "GPU is lost", 1),
        ("Performance State", "GPU requires reset", 1),
        ("Remapping Failure Occurred", "Unknown Error", 3),
        ("Remapping Failure Occurred", "Perhaps", 3),
        ("Addressing Mode", "Unknown Error", 0),  # healthy cards say so under driver 535
    ],
)
def test_an_error_in_the_place_of_a_value(judge, text, label, value, status):
    assert judge(changed(text, [], label, value)).returncode == status


def test_xml_expands_no_entity_and_nests_within_the_limit(judge, tmp_path, xml):
    (tmp_path / "secret").write_text("hunter2")
    declared = re.sub("<!DOCTYPE.*", '<!DOCTYPE nvidia_smi_log [<!ENTITY e SYSTEM "secret">]>', xml)
    done = judge(declared.replace("NVIDIA H200", "&e;"))
    assert done.returncode == 3 and "hunter2" not in done.stdout and "at line 9" in done.stdout
    for depth, status in ((62, 0), (63, 2)):
        done = judge(xml.replace("</gpu>", "<a>" * depth + "</a>" * depth + "</gpu>"))
        assert done.returncode == status
    assert "nests deeper than the limit of 64" in done.stderr


def test_a_board_that_is_short_of_a_gpu_does_not_pass(judge, tmp_path):
    capture = Capture("h100")
    capture.remove(5)
    dump = capture.write(tmp_path / "xml").read_text()
    statuses = [
        judge(dump, *args).returncode for args in ([], ["--expect-gpus=8"], ["--expect-gpus=7"])
    ]
    assert statuses == [3, 1, 0]


def test_a_list_of_links_that_is_cut_off_blames_no_link(judge, tmp_path):
    capture = Capture("gb200")
    dump, links = capture.write(tmp_path / "xml").read_text(), nvlink_status(capture.node(tmp_path))
    assert judge(dump + links).returncode == 0
    for cut in (links.index("\t Link 9"), links.index("GPU 2"), len(links) - 4):
        done = judge(dump + links[:cut])
        assert done.returncode == 3 and "NVLinks is cut off" in done.stdout


def test_a_real_list_of_links(assay, tmp_path):
    links = machine_file("nvidia-smi.nvlink.status.a100").read_text()
    capture = Capture("a100")
    capture.set(0, "uuid", re.search("GPU-[^)]*", links)[0])
    done = assay("import", "-", input=capture.write(tmp_path / "xml").read_text() + links)
    found = readings(done.stdout)
    assert (found["gpu0", "nvlink.up"][0], found["gpu0", "nvlink.rate"]) == (12, (25, 25))


def test_a_bug_report_is_one_node_with_its_xids_on_its_gpus(judge):
    report = (SEEDS / "nvidia-bug-report.log").read_text()
    done = judge(re.sub("loading.*", "Xid (PCI:0000:07:00): 63, pid=7, name=a, row", report))
    assert done.verdicts == {"n07": "FAIL"}
    assert {("health/recovery_needed", "gpu0"), ("xid/63", "gpu0")} <= {
        (f["check"], f["part"]) for f in done.told
    }
    healthy = report.replace(": Yes", ": No")
    assert judge(healthy).verdicts == {"n07": "PASS"}
    assert judge(re.sub("(?m)^", "n1: ", healthy)).verdicts == {"n1": "PASS"}
    for spoiled, why in (
        (healthy.partition("End of")[0], "the bug report is cut off"),
        (re.sub("(?s)=====.*<inactive>", "", healthy), "holds no output of nvidia-smi"),
    ):
        done = judge(spoiled)
        assert done.verdicts == {"n07": "INCOMPLETE"} and why in done.stdout


@pytest.mark.parametrize("name", ["nvidia-smi-q-remap-failed.txt", "bug-report-remap-failed.log"])
def test_a_failed_remap_fails_one_node(judge, name):
    path = ROOT.parent / "shared/cases/logs" / name
    need(path.exists(), "shared/cases/logs")
    done = judge(path.read_text())
    assert list(done.verdicts.values()) == ["FAIL"]
    assert ("health/rows.failed", "gpu0") in checks(done)


def test_a_folder_of_dumps_goes_through_fleet_and_report(assay, tmp_path):
    (tmp_path / "dumps").mkdir()
    for number in range(4):
        capture = Capture("a100")
        capture.set(0, "uuid", f"GPU-{number:08x}-0000-0000-0000-000000000000")
        capture.set(0, "serial", 1650000000001 + number)
        capture.set(0, "remapped_rows/remapped_row_failure", "Yes" if number == 2 else "No")
        capture.write(tmp_path / f"dumps/n{number}.xml")
    (tmp_path / "dumps/junit.xml").write_text("<testsuites/>\n")
    for command in ("fleet", "report"):
        done = assay(command, "dumps")
        assert "n2.xml" in done.stdout and "row remap has failed" in done.stdout, done.stderr
    assert assay("fleet", "dumps").returncode == 1
