"""`assay cluster --launcher kubernetes`, on a stand-in for kubectl."""

import json
import socket
import subprocess
import sys

import pytest
from cluster_runs import BRIEF, findings, host_lists, measured, write_program, write_suite
from conftest import ROOT
from faulty import rig

MEMTEST = {"bench": "memtest", "options": {"patterns": "address", "passes": 1, "size": "1M"}}
SELECTED = ["--selector=kind=gpu", "--image=assay:1"]


class Cluster:
    def __init__(self, assay, build, folder):
        self.assay, self.build, self.folder = assay, build, folder
        self.kubectl = f"{sys.executable} -IS {ROOT}/tests/standin/kubectl.py {folder}"
        (folder / "objects").mkdir()

    def pose(self, name="cluster", forbidden=(), **nodes):
        text = json.dumps({"nodes": nodes, "forbidden": forbidden})
        (self.folder / f"{name}.json").write_text(text)

    def run(self, *words, script="", only="memtest"):
        """Each launch runs the script first."""
        program = write_program(self.folder, self.build / "assay", script)
        asked = [write_suite(self.folder, MEMTEST), "--backend=host", "--only", only, *BRIEF]
        launch = ["--launch-with", self.kubectl, "--program", program]
        return self.assay("cluster", *SELECTED, *asked, *launch, "-o", "out", *words)

    def resume(self):
        return self.assay("cluster", "--resume", "out", "--format=json")

    def left(self):
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("objects/*"))]

    def lists(self):
        return host_lists(self.folder / "out")


@pytest.fixture
def cluster(assay, build, tmp_path):
    return Cluster(assay, build, tmp_path)


def messages(done):
    """Of the findings that are the cluster's own, by node."""
    return {
        node["node"]: f"{found['status']} {found['check']}: {found['message']}"
        for node in json.loads(done.stdout)["nodes"]
        for found in node["findings"]
        if found["check"].startswith("cluster/") and found["check"] != "cluster/cut-off"
    }


@pytest.mark.heavy
def test_a_fault_between_nodes_is_located_and_the_node_is_named(cluster, build):
    cluster.pose(n1={}, n2={}, n3={})
    flip = json.dumps([rig.fault("flip", "collective/host", offset=8)])
    script = f"""[ $NODE != n2 ] || ASSAY_FAULTS='{flip}' exec {build}/tests/assay-faulty "$@" """
    done = cluster.run("--namespace=tests", script=script, only="collective")
    assert {found[:3] for found in findings(done)} == {("n2", "FAIL", "collectives/node")}, (
        done.stderr
    )
    assert cluster.lists() == (["n1", "n3"], ["n2"], [])
    assert json.loads(done.stdout)["cluster"]["drain"] == ["kubectl cordon n2"]
    assert "--launcher kubernetes" in done.stdout and "--image assay:1" in done.stdout
    calls = (cluster.folder / "calls").read_text().splitlines()
    assert all(call.startswith("--namespace=tests ") and "secret" not in call for call in calls)
    assert "had no secret" not in done.stdout and cluster.left() == []


def test_only_a_node_that_is_short_of_gpus_or_down_is_blamed_for_its_pod(cluster):
    cluster.pose(
        good={},
        unhealthy={"gpus": (8, 7)},
        down={"ready": False},
        plugin={"gpus": (8, 0)},
        busy={"pod": "busy"},
        quota={"pod": "quota"},
        image={"pod": "no-image"},
        slow={"pod": "creating"},
    )
    done = cluster.run("--first-patience=2s")
    assert done.returncode == 1, done.stderr
    undecided = ["plugin", "busy", "quota", "image", "slow"]
    assert cluster.lists() == (["good"], ["unhealthy", "down"], undecided)
    said = messages(done)
    assert (
        said["unhealthy"].startswith("FAIL cluster/short-of-gpus") and "7 of 8" in said["unhealthy"]
    )
    assert said["down"].startswith("INCOMPLETE cluster/unreachable") and "not Ready" in said["down"]
    causes = ["0 of 8", "used: 1", "exceeded quota", "ImagePullBackOff", "ContainerCreating"]
    for node, cause in zip(undecided, causes, strict=True):
        assert said[node].startswith("INCOMPLETE cluster/unplaced") and cause in said[node]
    assert cluster.left() == []


def test_the_expected_gpus_count_unless_mig_has_taken_some(cluster):
    mig = {"nvidia.com/mig-1g.10gb": "7"}
    cluster.pose(short={"gpus": (7, 7)}, mig={"gpus": (7, 7), "resources": mig})
    assert cluster.run("--expect-gpus=8").returncode == 1
    assert cluster.lists() == ([], ["short"], ["mig"])


def test_a_node_whose_gpus_are_all_sliced_gets_no_pod_beside_its_jobs(cluster):
    cluster.pose(
        mig={"gpus": (0, 0), "resources": {"nvidia.com/mig-1g.10gb": "56"}},
        shared={"gpus": (0, 0), "resources": {"nvidia.com/gpu.shared": "32"}},
    )
    done = cluster.run()
    assert done.returncode == 3 and "no whole GPU" in done.stderr
    assert cluster.lists() == ([], [], ["mig", "shared"])


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        ({"forbidden": ["create"]}, "cannot create"),
        ({"forbidden": ["patch"]}, "cannot patch"),
        ({"forbidden": ["exec"]}, "cannot exec"),
        ({"n1": {"pod": "busy"}, "n2": {"pod": "busy"}}, "used: 1"),
    ],
)
def test_what_stops_every_pod_blames_nobody_and_can_be_mended(cluster, obstacle, cause):
    cluster.pose(**{"n1": {}, "n2": {}} | obstacle)
    done = cluster.run()
    assert (done.returncode, messages(done), cluster.left()) == (3, {}, [])
    assert cause in done.stderr and cluster.lists() == ([], [], ["n1", "n2"])
    if "n1" in obstacle:
        cluster.pose(n1={}, n2={})
        assert cluster.resume().returncode == 0 and cluster.lists() == (["n1", "n2"], [], [])


@pytest.mark.parametrize(
    ("later", "finding", "lists"),
    [
        ({"pod": "deleted"}, "INCOMPLETE cluster/unplaced", (["n1"], [], ["n2"])),
        ({"pod": "evicted"}, "INCOMPLETE cluster/unplaced", (["n1"], [], ["n2"])),
        ({"pod": "evicted", "boot": "second"}, "FAIL cluster/lost", (["n1"], ["n2"], [])),
        ({"answers": False}, "FAIL cluster/lost", (["n1"], ["n2"], [])),
    ],
)
@pytest.mark.heavy
def test_a_pod_that_is_taken_away_is_told_from_a_node_that_dies(cluster, later, finding, lists):
    cluster.pose(n1={}, n2={})
    cluster.pose("later", n1={}, n2=later)
    script = '[ "$NODE $2" != "n2 do=suite" ] || { mv later.json cluster.json; exit 1; }'
    assert messages(cluster.run(script=script))["n2"].startswith(finding)
    assert cluster.lists() == lists


def strike(signal):
    """The first test between the nodes signals the head, whose child it is."""
    return f'[ "$NODE $2" != "n1 do=tcp" ] || ! mkdir struck || {{ kill -{signal} $PPID; exit; }}'


@pytest.mark.heavy
def test_ctrl_c_leaves_nothing_and_a_node_that_is_busy_on_resuming_is_not_condemned(cluster):
    cluster.pose(n1={}, n2={}, n3={})
    assert cluster.run(script=strike("INT"), only="memtest,tcp").returncode == 130
    assert cluster.left() == []
    cluster.pose(n1={}, n2={}, n3={"pod": "busy"})
    done = cluster.resume()
    assert done.returncode == 3 and "used: 1" in messages(done)["n3"]
    assert cluster.lists() == (["n1", "n2"], [], ["n3"])
    assert (cluster.folder / "calls").read_text().count("do=suite") == 3


@pytest.mark.heavy
def test_what_a_killed_head_leaves_expires_and_is_no_obstacle_to_resuming(cluster):
    cluster.pose(n1={}, n2={"gpus": (0, 0), "resources": {"amd.com/gpu": "4"}})
    assert cluster.run(script=strike("KILL"), only="tcp").returncode == -9
    job, *pods = cluster.left()
    assert job["spec"]["ttlSecondsAfterFinished"] == 0
    assert job["spec"]["activeDeadlineSeconds"] >= 300
    for pod, limits in zip(pods, [{"nvidia.com/gpu": "8"}, {"amd.com/gpu": "4"}], strict=True):
        [owner] = pod["metadata"]["ownerReferences"]
        assert (owner["name"], owner["uid"]) == (job["metadata"]["name"], job["metadata"]["uid"])
        assert pod["spec"]["containers"][0]["resources"]["limits"] == limits
    assert (cluster.resume().returncode, cluster.left()) == (0, [])
    assert measured(cluster.folder / "out", "n2") == {("tcp", "pairs")}


def test_an_agent_ends_with_its_input(build):
    """It would wait an hour for a partner that never speaks."""
    with socket.create_server(("127.0.0.1", 0)) as partner:
        order = "do=tcp rank=1 size=2 master=127.0.0.1 opt.patience=1h input=held".split()
        command = [build / "assay", "member", *order, f"port={partner.getsockname()[1]}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
            assert b"hello" in agent.stdout.readline()
            agent.stdin.close()
            assert agent.wait(300) == 1 and b"bye" not in agent.stdout.read()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--selector=kind=gpu"], "give --image"),
        (["--selector=kind=none", "--image=a"], "no node matches 'kind=none'"),
        (["--hosts=n1,n9", "--image=a"], "n9 is not a node"),
        ([*SELECTED, "--hosts=n1"], "not both"),
        ([*SELECTED, "--launcher=ssh"], "are for --launcher kubernetes"),
        ([*SELECTED, "--launch-with=kubectl --token=abc"], "put credentials in a kubeconfig"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(cluster, words, complaint):
    cluster.pose(n1={})
    done = cluster.assay("cluster", "--launch-with", cluster.kubectl, "-o", "out", *words)
    assert done.returncode == 2 and complaint in done.stderr
    assert cluster.left() == [] and not (cluster.folder / "out").exists()


def test_nodes_that_may_not_be_listed_are_incomplete(cluster):
    cluster.pose(forbidden=["get"], n1={})
    done = cluster.run()
    assert done.returncode == 3 and "kubectl get: Error from server (Forbidden)" in done.stderr
