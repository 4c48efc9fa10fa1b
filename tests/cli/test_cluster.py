"""`assay cluster` under pdsh's exec module, and on a scripted fabric."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from cluster_runs import (
    BRIEF,
    findings,
    host_lists,
    measured,
    records,
    trials_and_stop,
    write_program,
    write_suite,
)
from conftest import ROOT, need
from deadlines import patient, unless_late
from faulty import rig
from standin.node import make_node

HOSTS = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
MEMTEST = {"bench": "memtest", "options": {"patterns": "address", "size": "1M"}}


@pytest.fixture
def pdsh(assay, tmp_path):
    need(shutil.which("pdsh"), "pdsh")
    common = ["--hosts", ",".join(HOSTS), "--launch-with", "pdsh -R exec", "--backend=host", *BRIEF]
    suite = write_suite(tmp_path, MEMTEST)
    yield lambda *args, **options: assay("cluster", suite, *common, "-o", "out", *args, **options)
    # What a member prints reaches only its trial.
    assert not re.search("Sanitizer|runtime error", (tmp_path / "out/results.jsonl").read_text())


@pytest.fixture
def scripted(assay, tmp_path):
    def run(faults, *args):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        (folder / "faults.json").write_text(json.dumps(faults))
        member = f"{sys.executable} -IS {ROOT}/tests/scripted_agent.py {folder}"
        common = ["--launcher=pdsh", "--launch-with", member, "--program=assay", "--format=json"]
        return assay("cluster", *common, "-o", "out", *args)

    return run


@pytest.mark.rig
def test_wrong_data_is_laid_at_its_node_and_the_verdict_is_stored(pdsh, assay, build, tmp_path):
    faults = json.dumps([rig.fault("flip", "collective/host", offset=8)])
    script = f"[ \"$1\" != {HOSTS[1]} ] || export ASSAY_FAULTS='{faults}'; shift"
    write_program(tmp_path, build / "tests" / "assay-faulty", script)
    (tmp_path / "pdsh").write_text(
        '#!/bin/sh\nhost=$3; shift 4; exec pdsh -R exec -N -w "$host" ./node.sh %h "$@"\n'
    )
    (tmp_path / "pdsh").chmod(0o755)
    (tmp_path / "site.yaml").write_text(
        "extends: default\nrequire: [tcp]\nlimits: [{metric: tcp/latency, max: 1e9}]"
    )
    done = pdsh("--launch-with=./pdsh", "--limits=site.yaml", "--pattern=one-to-many")
    assert findings(done) == {(HOSTS[1], "FAIL", "collectives/node", "host", None)}
    assert done.returncode == 1 and "wrong" in json.loads(done.stdout)["cluster"]["drain"][0]
    assert host_lists(tmp_path / "out") == ([HOSTS[0], HOSTS[2]], [HOSTS[1]], [])
    assert findings(assay("judge", "out", "--format=json")) == findings(done)
    assert json.loads(done.stdout)["host_only"]
    assert assay("report", "out", "--format=html").returncode == 1


def test_a_limit_between_nodes_is_not_held_against_a_nodes_own_suite(pdsh, tmp_path):
    limits = "require: [tcp]\nlimits: [{metric: tcp/bandwidth, min: 1e9}]"
    (tmp_path / "site.yaml").write_text(limits)
    done = pdsh("--limits=site.yaml", "--skip=collective")
    assert done.returncode == 1
    assert re.findall(r": (\w+) \(\d of 3\)", done.stderr) == ["PASS"] * 3
    assert "only between nodes that failed together" in done.stdout


@pytest.mark.heavy
def test_resuming_after_a_kill_at_any_point(pdsh, assay, tmp_path):
    first = pdsh("--skip=collective")
    assert (first.returncode, findings(first)) == (0, set()), first.stderr
    stored = tmp_path / "out" / "results.jsonl"
    whole = stored.read_bytes()
    again = pdsh("--resume")
    assert again.stdout == first.stdout and stored.read_bytes() == whole, again.stderr
    assert "another --pattern" in pdsh("--resume", "--pattern=quick").stderr
    assert "other hosts" in assay("cluster", "--resume", "out", "--hosts=a").stderr
    assert "never overwritten" in pdsh().stderr

    # Inside the last node's own records, and inside the conclusions of the fabric.
    for mark in (b'"bench":"memtest"', b'"peer":"pairs"'):
        stored.write_bytes(whole[: whole.rindex(mark)])
        assert assay("judge", "out").returncode == 3
        kept = records(tmp_path / "out", "trial")
        done = assay("cluster", "--resume", "out", "--format=json")
        assert (done.returncode, findings(done)) == (0, set()), done.stderr
        after = records(tmp_path / "out", "trial")
        assert after[: len(kept)] == kept and len(after) == 9
        assert len(records(tmp_path / "out", "metric")) == whole.count(b'"type":"metric","node"')


def test_a_member_ends_its_work_when_the_head_is_gone(build):
    order = ["do=burn", "backend=host", "opt.seconds=1h", "opt.shape=64x64x64"]
    command = [build / "assay", "member", *order]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as member:
        assert b"hello" in member.stdout.readline()
        member.stdout.close()
        assert member.wait(timeout=60) == 1


@patient
def test_a_suite_whose_supervisor_hangs_is_given_up(build, tmp_path, slack):
    burn = {"bench": "burn", "options": {"seconds": "1h", "shape": "64x64x64"}}
    order = [
        "do=suite",
        "backend=host",
        f"suite={write_suite(tmp_path, burn)}",
        f"stall={2 * slack}",
    ]
    command = ["prlimit", "--memlock=0:", build / "assay", "member", *order]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as member:
        said, pulses = [], 0
        while pulses < 2 and (line := member.stdout.readline()):
            said.append(line)
            pulses += b'"say":"pulse"' in line
        with unless_late(said):
            assert pulses == 2
        child = Path(f"/proc/{member.pid}/task/{member.pid}/children").read_text()
        soft, hard = resource.prlimit(int(child), resource.RLIMIT_MEMLOCK)
        os.kill(int(child), signal.SIGSTOP)
        assert b'"ending":"hung for ' in member.communicate(timeout=60)[0].splitlines()[-1]
    assert soft == hard  # as RDMA needs, whatever limit the launcher handed on


def test_nodes_without_gpus_take_the_options_of_their_teams(assay, tmp_path):
    need(shutil.which("pdsh"), "pdsh")
    args = ["--hosts", ",".join(HOSTS[:2]), "--launch-with=pdsh -R exec", "--backend=host", *BRIEF]
    done = assay("cluster", *args, "--only=collective", "-o", "out")
    assert (done.returncode, findings(done)) == (0, set()), done.stderr
    assert measured(tmp_path / "out", HOSTS[0]) == {("collective", "pairs")}


def test_gpus_that_the_launcher_withheld_are_mentioned(assay, build, tmp_path):
    need(shutil.which("pdsh"), "pdsh")
    node = make_node(tmp_path, gpus=2)
    node.gpus[1]["withheld"] = True
    suite = write_suite(tmp_path, {"bench": "hbm", "options": {"size": "256K"}})
    args = ["--hosts", HOSTS[0], "--launch-with=pdsh -R exec", "--format=json", "-o", "out"]
    program = build / "tests" / "assay-faulty"
    done = json.loads(assay("cluster", suite, *args, "--program", program, env=node.env()).stdout)
    assert done["partial"] and "Some GPUs of 1 node were hidden" in " ".join(done["notes"])


def test_expected_gpus_are_not_waived_with_the_nodes_suites(scripted):
    done = scripted({}, "quick", "--hosts=n[1-2]", "--only=rdma", "--expect-gpus=8")
    assert findings(done) == {(n, "INCOMPLETE", "inventory", "host", None) for n in ("n1", "n2")}


def test_a_roll_call_that_nobody_answers_condemns_no_node(scripted, tmp_path):
    stopped = scripted({"n1": "dead", "n2": "dead"}, "quick", "--hosts=n[1-2]", "--only=rdma")
    assert stopped.returncode == 3 and "No route" in stopped.stderr
    assert host_lists(tmp_path / "out") == ([], [], ["n1", "n2"])
    done = scripted({}, "--resume")
    assert (done.returncode, findings(done)) == (0, set()), done.stderr


def test_the_certificate_says_what_share_of_pairs_was_tested(scripted, assay, tmp_path):
    (tmp_path / "pairs").write_text("0,1;2,3")
    assert scripted({}, "quick", "--hosts=n[1-4]", "--only=rdma", "--pairs=pairs").returncode == 0
    for options in ([], ["--host=n2"]):
        text = assay("report", "out", "--brief", *options).stdout
        assert "- Pairs tested: rdma 2 of 6 (33.33%) among 4 nodes\n" in text


def test_two_names_of_one_machine_are_mentioned(scripted):
    done = scripted({}, "quick", "--hosts=n1,n2,n1.ib", "--only=rdma", "--pattern=k-batch")
    assert "n1 and n1.ib are one machine." in json.loads(done.stdout)["notes"]


def test_a_port_with_a_wrong_setting_is_not_blamed_on_its_cable(scripted):
    done = scripted({"n2 nic1": "unset"}, "quick", "--hosts=n[1-4]", "--only=rdma")
    assert findings(done) == {("n2", "INCOMPLETE", "fabric/port", "nic1", None)}
    assert "the setting or the software" in done.stdout and "cable" not in done.stdout


def test_ports_and_rails_are_told_from_nodes(scripted, tmp_path):
    faults = {"* nic3": "dead", "n1 nic0": "slow", "n4 nic2": "dead", "n6": "dead"}
    done = findings(scripted(faults, "quick", "--hosts=n[1-6]", "--only=rdma"))
    assert {found for found in done if found[2] != "fabric/rail"} == {
        ("n1", "FAIL", "fabric/port", "nic0", None),
        ("n4", "FAIL", "fabric/port", "nic2", None),
        ("n6", "INCOMPLETE", "cluster/unreachable", "host", None),
    }
    assert {(node, part) for node, _, check, part, _ in done if check == "fabric/rail"} == {
        (f"n{n}", "nic3") for n in range(1, 6)
    }
    assert host_lists(tmp_path / "out") == ([], ["n1", "n4", "n6"], ["n2", "n3", "n5"])


@pytest.mark.rig
def test_a_link_that_no_pair_of_the_pattern_used_is_found_by_bisection(scripted, assay, tmp_path):
    (tmp_path / "pairs").write_text("0,1;2,3;4,5;6,7")
    faults = {"link": ["n2", "n7"]}
    done = scripted(
        faults, "quick", "--hosts=n[1-8]", "--only=collective", "--pairs=pairs", "--batch=4"
    )
    assert findings(done) == {
        ("n2", "FAIL", "collectives/link", "host", "n7"),
        ("n7", "FAIL", "collectives/link", "host", "n2"),
    }
    assert findings(assay("judge", "out", "--format=json")) == findings(done)
    phases = json.loads(done.stdout)["cluster"]["phases"]
    assert [(p["level"], p["nodes"]) for p in phases] == [
        ("pairs", 8),
        ("groups", 8),
        ("all", 8),
        ("all", 7),
    ]
    assert phases[0]["share_of_pairs"] == pytest.approx(4 / 28) and phases[3]["median"] == 48
    assert ("collective", "all") in measured(tmp_path / "out", "n1")


@pytest.mark.rig
@patient
def test_a_node_that_hangs_in_a_pair_does_not_cost_its_partner(scripted, tmp_path, slack):
    args = ["quick", "--hosts=n[1-3]", "--only=rdma", f"--patience={2 * slack}"]
    done = scripted({"n2": "mute"}, *args)
    with unless_late(
        trials_and_stop(tmp_path / "out", done), planted=r"^rdma[^:]* n2\b(?!.*did not start)"
    ):
        assert findings(done) == {("n2", "FAIL", "cluster/lost", "host", None)}


def test_a_launcher_that_stops_working_condemns_no_node(scripted, tmp_path):
    stopped = scripted({"revoked": True}, "quick", "--hosts=n[1-3]", "--only=rdma")
    assert stopped.returncode == 3 and "Permission denied" in stopped.stderr
    assert host_lists(tmp_path / "out") == ([], [], ["n1", "n2", "n3"])
    done = scripted({}, "--resume")
    assert (done.returncode, findings(done)) == (0, set()), done.stderr


def test_rdma_is_demanded_only_by_name(pdsh, tmp_path):
    done = pdsh("--skip=tcp,collective")
    assert (done.returncode, json.loads(done.stdout)["cluster"]["phases"]) == (0, [])
    shutil.rmtree(tmp_path / "out")
    assert findings(pdsh("--only=rdma")) == {
        (host, "INCOMPLETE", "fabric/unlocated", "host", None) for host in HOSTS
    }
