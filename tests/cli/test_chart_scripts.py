"""One turn of each of the Helm chart's scripts, with stand-ins for curl and the node."""

import json
import os
import subprocess
import time

import pytest
from conftest import ROOT
from standin.node import UNREADABLE, kmsg, make_node

CURL = """for word; do
    case $before in --request) method=$word ;; --data-raw) body=$word ;; esac
    before=$word
done
[ "$method" = GET ] && exec cat answer.json
printf '%s %s\\n' "${word#*:443}" "$body" >>sent"""


class Scripts:
    def __init__(self, build, folder):
        self.folder, self.node = folder, make_node(folder, gpus=1)
        for name in ("bin", "state", "shared"):
            (folder / name).mkdir()
        self.program("curl", CURL)
        self.program("sleep", 'kill "$PPID"')
        self.env = {
            "PATH": f"{folder}/bin:{build}:{os.environ['PATH']}",
            "STATE": f"{folder}/state",
            "SHARED": f"{folder}/shared",
            "KUBERNETES_SERVICE_HOST": "api.invalid",
            "KUBERNETES_SERVICE_PORT": "443",
            "ASSAY_NODE_NAME": "n1",
            "CONDITION": "GPUUnhealthy",
            "STALE": "3000",
            "SDC": "true",
        }

    def program(self, name, script):
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def run(self, name, *words, **env):
        command = ["sh", ROOT / "deploy/helm/assay/files" / name, *words]
        env = os.environ | self.env | env
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, timeout=300)

    def check(self, *words, log=None):
        env = self.node.env()
        if log:
            (self.node.root / "dev/kmsg").write_text(kmsg(log))
        self.run("check.sh", *words, **env)
        return (self.folder / "shared/verdict").read_text().split(" ", 1)[1].strip()

    def patches(self, name, answer, **env):
        (self.folder / "answer.json").write_text(json.dumps(answer))
        (self.folder / "sent").write_text("")
        self.run(name, **env)
        lines = (line.split(" ", 1) for line in (self.folder / "sent").read_text().splitlines())
        return [(path.removeprefix("/api/v1/nodes/"), json.loads(body)) for path, body in lines]

    @property
    def page(self):
        return self.folder / "shared/www/metrics.txt"


@pytest.fixture
def scripts(build, tmp_path):
    return Scripts(build, tmp_path)


def test_only_a_pass_ends_a_failure_and_only_a_verdict_has_metrics(scripts):
    gpu = scripts.node.gpus[0]
    assert scripts.check() == "False CheckPassed PASS"
    assert 'assay_verdict{node="n1",verdict="PASS"} 1\n' in scripts.page.read_text()
    assert scripts.check("--wrong").startswith("Unknown CheckIncomplete no verdict: assay")
    assert not scripts.page.exists()
    gpu["pcie_width"] = 4
    assert scripts.check().startswith("True CheckFailed FAIL: gpu0 health/pcie.width: ")
    gpu["pcie_width"] = UNREADABLE
    assert scripts.check().startswith("True CheckFailed FAIL: gpu0 health/pcie.width: ")
    gpu["pcie_width"] = 16
    assert scripts.check().startswith("False")
    gpu["pcie_width"] = UNREADABLE
    assert scripts.check().startswith("Unknown CheckIncomplete INCOMPLETE: gpu0 health/pcie.width")


def test_another_exit_style_changes_no_condition(scripts):
    scripts.node.gpus[0]["pcie_width"] = UNREADABLE
    assert scripts.check("--exit-style=slurm").startswith("Unknown CheckIncomplete INCOMPLETE")
    scripts.node.gpus[0]["pcie_width"] = 4
    assert scripts.check("--exit-style=nagios").startswith("True CheckFailed FAIL")


def test_an_xid_that_the_log_has_lost_stands_until_a_reboot(scripts):
    wrapped = ["a ring buffer that has wrapped"]
    scripts.node.xid(0, 119)
    assert scripts.check().startswith("True CheckFailed FAIL: gpu0 xid/119")
    assert scripts.check(log=wrapped).startswith("True CheckFailed FAIL: gpu0 xid/119")
    (scripts.folder / "state/logged-fault").write_text("another-boot xid/119 gpu0\n")
    assert scripts.check(log=wrapped).startswith("False")


def test_a_failure_of_sdc_outlasts_a_pass_and_preemption_counts_for_nothing(scripts, build):
    """A check stands in for the run, with the verdict of the node as it is."""
    script = f"""[ "$1" = run ] || exec {build}/assay "$@"
        [ -z "$PREEMPT" ] || {{ kill $PPID; exec /bin/sleep 300; }}
        exec {build}/assay check --format jsonl >running/results.jsonl"""
    scripts.program("assay", script)

    def sdc(width, **env):
        scripts.node.gpus[0]["pcie_width"] = width
        scripts.run("sdc.sh", **scripts.node.env(), **env)
        scripts.node.gpus[0]["pcie_width"] = 16
        return scripts.check()

    assert sdc(16, PREEMPT="1").startswith("False")
    assert sdc(UNREADABLE).startswith("Unknown SdcIncomplete INCOMPLETE: gpu0")
    assert sdc(4).startswith("True SdcFailed FAIL: gpu0")
    assert sdc(16).startswith("True SdcFailed FAIL: gpu0")
    assert 'assay_sdc_verdict{node="n1",verdict="FAIL"} 1\n' in scripts.page.read_text()


def node(name, status=None, age_s=0, cordoned=False, by_us=False):
    heard = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age_s))
    own = {"type": "GPUUnhealthy", "status": status, "lastHeartbeatTime": heard, "message": "why"}
    metadata = {"name": name, "resourceVersion": "7"}
    return {
        "metadata": metadata | ({"annotations": {"assay/cordoned": "why"}} if by_us else {}),
        "spec": {"unschedulable": True} if cordoned else {},
        "status": {"conditions": [{"type": "Ready", "status": "True"}, *[own] * bool(status)]},
    }


def status_of(patch):
    [condition] = patch["status"]["conditions"]
    assert condition["type"] == "GPUUnhealthy" and patch["metadata"] == {"resourceVersion": "7"}
    return condition["status"]


@pytest.mark.parametrize(
    ("standing", "verdict", "age_s", "sent"),
    [
        (None, "False", 0, ["False", "Unknown"]),
        ("False", "False", 9000, ["Unknown", "Unknown"]),
        ("True", "True", 9000, ["True"]),
        ("True", "Unknown", 0, []),
    ],
)
def test_a_verdict_is_published_and_then_the_pod_stops(scripts, standing, verdict, age_s, sent):
    line = f'{time.time() - age_s:.0f} {verdict} Reason a "quoted" \\ $(message)\n'
    (scripts.folder / "shared/verdict").write_text(line)
    patches = scripts.patches("publish.sh", node("n1", standing))
    assert [(path, status_of(body)) for path, body in patches] == [("n1/status", s) for s in sent]
    if verdict == "True":
        [condition] = patches[0][1]["status"]["conditions"]
        assert condition["message"] == 'a "quoted" \\ $(message)'
        assert "lastTransitionTime" not in condition


NODES = [
    node("plain"),
    node("fresh", "False"),
    node("stale", "False", 9000, cordoned=True, by_us=True),
    node("ahead", "False", -9000),
    node("theirs", "False", cordoned=True),
    node("repaired", "False", cordoned=True, by_us=True),
    node("undecided", "Unknown"),
    node("theirs-failed", "True", cordoned=True),
    node("failed", "True", 9000),
    node("one-too-many", "True"),
]


def test_a_pass_expires_and_cordons_come_only_when_asked_for_and_within_their_limit(scripts):
    patches = scripts.patches("controller.sh", {"items": NODES})
    expired = [("stale/status", "Unknown"), ("ahead/status", "Unknown")]
    assert [(path, status_of(body)) for path, body in patches] == expired
    cordons = scripts.patches("controller.sh", {"items": NODES}, MAX_CORDONED="3")[2:]
    assert [(path, body["spec"], body["metadata"]["annotations"]) for path, body in cordons] == [
        ("repaired", {"unschedulable": False}, {"assay/cordoned": None}),
        ("failed", {"unschedulable": True}, {"assay/cordoned": "why"}),
    ]


def test_a_node_that_was_uncordoned_by_hand_is_cordoned_again_or_forgotten(scripts):
    statuses = {"again": "True", "no-room": "True", "undecided": "Unknown"}
    nodes = [node(name, status, by_us=True) for name, status in statuses.items()]
    patches = scripts.patches("controller.sh", {"items": nodes}, MAX_CORDONED="1")
    assert [(path, body["metadata"]["annotations"]) for path, body in patches] == [
        ("no-room", {"assay/cordoned": None}),
        ("undecided", {"assay/cordoned": None}),
        ("again", {"assay/cordoned": "why"}),
    ]
