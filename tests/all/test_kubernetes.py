"""The image, `assay cluster` and the Helm chart on a real Kubernetes of three nodes, in one guest.

The nodes offer eight `nvidia.com/gpu` each and have none. `assay cluster` tests their CPUs, and the
chart's checks read a stand-in node."""

import json
import platform
import shutil
import subprocess

import pytest
from cluster_runs import BRIEF, findings, host_lists, measured, write_suite
from conftest import ROOT
from faulty import rig
from rigs.kubernetes import Guest
from standin.node import make_node

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the guest is x86-64")

IMAGE = "localhost/assay:test"
MEMTEST = {"bench": "memtest", "options": {"patterns": "address", "passes": 1, "size": "1M"}}
SHORT_SDC = ["--backend=host", "--only=sdc", "--set=sdc.seconds=10ms", "--timeout=10m"]
PORTABLE = "portable"  # with assay-faulty, and the stand-in NVML


@pytest.fixture(scope="module")
def guest(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    subprocess.run(["make", "image", f"BUILD={build}", f"IMAGE={IMAGE}"], cwd=ROOT, check=True)
    guest = Guest(folder, build / "assay-image.tar", nodes=3)
    try:
        subprocess.run([ROOT / "scripts/portable.sh", build, folder / PORTABLE], check=True)
        shutil.copy(build / "tests/standin/libnvidia-ml.so.1", folder / PORTABLE / "tests")
        guest.output("kubectl", "label", "nodes", "--all", "kind=gpu")
        yield guest
    finally:
        guest.stop()


def write(guest, name, value):
    path = guest.folder / name
    path.write_text(json.dumps(value))
    return path


def get(guest, *words):
    return json.loads(guest.output("kubectl", "get", *words, "--output=json"))


def shared(guest):
    """The volume and the mount by which a pod sees the shared folder."""
    path = str(guest.folder)
    return {"name": "rig", "hostPath": {"path": path}}, {"name": "rig", "mountPath": path}


def start_cluster(guest, *words):
    """Its process ID is in the file `head`."""
    words = " ".join(f"'{word}'" for word in words)
    return guest.start(f"echo $$ >head; exec {PORTABLE}/assay cluster {words}")


def left_behind(guest):
    return [item["metadata"]["name"] for item in get(guest, "pods,jobs", "-l=assay/run")["items"]]


def with_program(guest, script):
    """Options by which each launch runs these lines of shell in the shared folder first."""
    volume, mount = shared(guest)
    node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    container = {"name": "assay", "volumeMounts": [mount], "env": [node]}
    patch = write(guest, "patch.json", {"spec": {"volumes": [volume], "containers": [container]}})
    program = guest.folder / "node.sh"
    program.write_text(f'#!/bin/sh\ncd {guest.folder}\n{script}\nexec assay "$@"\n')
    program.chmod(0o755)
    return f"--image={IMAGE}", f"--pod-patch={patch}", f"--program={program}"


def test_a_cluster_is_accepted_through_ctrl_c_and_its_bad_node_is_named(guest):
    flip = json.dumps([rig.fault("flip", "memtest/memtest_write", offset=16)])
    options = with_program(
        guest,
        f"""[ $NODE != node3 ] || ASSAY_FAULTS='{flip}' exec {PORTABLE}/tests/assay-faulty "$@"
        [ "$NODE $2" != "node1 do=tcp" ] || ! mkdir struck || exec sleep 9999""",
    )
    suite = write_suite(guest.folder, MEMTEST)
    asked = [suite, "--selector=kind=gpu", "--backend=host", "--patience=5m", *BRIEF, *options]
    finish = start_cluster(guest, *asked, "-o", "whole")
    guest.wait((guest.folder / "struck").exists)

    # node2 waits for its partner. An agent must not outlive the `kubectl exec` that started it.
    agents = "pgrep -fc '^assay member do=tcp'"
    guest.wait(lambda: int(guest.start(agents)().stdout) == 2)
    guest.start("kill -STOP $(cat head); kill $(pgrep -P $(cat head) -f 'exec.*node2')")()
    guest.wait(lambda: int(guest.start(agents)().stdout) == 0)

    guest.start("kill -INT $(cat head); kill -CONT $(cat head)")()
    stopped = finish()
    assert stopped.returncode == 130, stopped.stderr
    assert left_behind(guest) == []

    done = start_cluster(guest, "--resume", "whole", "--format=json")()
    out = guest.folder / "whole"
    assert done.returncode == 1, done.stderr
    assert host_lists(out) == (["node1", "node2"], ["node3"], [])
    assert {("tcp", "pairs"), ("collective", "pairs")} < measured(out, "node2")
    failures = {found[:3] for found in findings(done) if found[1] != "WARN"}
    assert failures == {("node3", "FAIL", "memtest")}
    assert json.loads(done.stdout)["cluster"]["drain"] == ["kubectl cordon node3"]
    assert left_behind(guest) == []


def offer(guest, node, gpus):
    patch = json.dumps({"status": {"capacity": {"nvidia.com/gpu": str(gpus)}}})
    guest.output("kubectl", "patch", "node", node, "--subresource=status", "-p", patch)
    offered = r"--for=jsonpath={.status.allocatable.nvidia\.com/gpu}=" + str(gpus)
    guest.output("kubectl", "wait", f"node/{node}", offered, "--timeout=10m")


def job_pod(name, node, gpus, *command):
    container = {"name": "job", "image": IMAGE, "command": command}
    container["resources"] = {"limits": {"nvidia.com/gpu": gpus}}
    spec = {"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [container]}
    spec |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def tenant(guest):
    """Somebody's job holds one GPU of node1."""
    pod = write(guest, "tenant.json", job_pod("tenant", "node1", 1, "sleep", "99999"))
    guest.output("kubectl", "create", "-f", pod)
    guest.output("kubectl", "wait", "pod/tenant", "--for=condition=Ready", "--timeout=10m")
    yield
    assert get(guest, "pod/tenant")["status"]["phase"] == "Running"


def test_a_node_short_of_a_gpu_fails_and_a_busy_one_or_a_missing_image_does_not(guest, tenant):
    offer(guest, "node3", 7)
    patch = {"spec": {"containers": [{"name": "assay", "imagePullPolicy": "Never"}]}}
    asked = ["--selector=kind=gpu", "--expect-gpus=8", "--image=localhost/absent:1"]
    asked += [f"--pod-patch={write(guest, 'never.json', patch)}"]
    done = start_cluster(guest, *asked, "--format=json", "-o", "unplaced")()
    assert done.returncode == 1, done.stderr
    assert host_lists(guest.folder / "unplaced") == ([], ["node3"], ["node1", "node2"])
    said = {
        node["node"]: f"{found['status']} {found['message']}"
        for node in json.loads(done.stdout)["nodes"]
        for found in node["findings"]
        if found["check"] in ("cluster/unplaced", "cluster/short-of-gpus")
    }
    assert said["node1"].startswith("INCOMPLETE") and "nvidia.com/gpu" in said["node1"]
    assert said["node2"].startswith("INCOMPLETE") and "ErrImageNeverPull" in said["node2"]
    assert said["node3"] == "FAIL its pod cannot be placed: it offers 7 of 8 GPUs"
    assert left_behind(guest) == []


def test_kubernetes_removes_the_pods_of_a_head_that_was_killed(guest):
    """An init container holds the pod, so the head waits for it whatever the guest's speed."""
    held = {"name": "hold", "image": IMAGE, "command": ["sleep", "9999"]}
    patch = write(guest, "held.json", {"spec": {"initContainers": [held]}})
    asked = ["--hosts=node2", f"--image={IMAGE}", f"--pod-patch={patch}", "--patience=4s"]
    finish = start_cluster(guest, *asked, "-o", "killed")
    guest.wait(lambda: len(left_behind(guest)) == 2, 2)
    guest.start("kill -KILL $(cat head)")()
    assert finish().returncode == 137
    guest.wait(lambda: not left_behind(guest), 5)


def pose(guest, name, **change):
    """Makes a stand-in of one GPU the node of that name, all at once."""
    node = make_node(guest.folder / f"{name}-{change}", gpus=1)
    node.gpus[0].update(change)
    node.env()
    (guest.folder / "new").symlink_to(node.folder)
    (guest.folder / "new").rename(guest.folder / name)


def await_condition(guest, node, status):
    guest.output(
        "kubectl", "wait", f"node/{node}", f"--for=condition=GPUUnhealthy={status}", "--timeout=15m"
    )


def condition_of(node):
    return next((c for c in node["status"]["conditions"] if c["type"] == "GPUUnhealthy"), None)


@pytest.fixture(scope="module")
def chart(guest):
    """It is on node1 and node2, of which the second has had an uncorrectable memory error."""
    pose(guest, "node1")
    pose(guest, "node2", ecc_uncorrected=1)
    guest.folder.chmod(0o755)
    volume, mount = shared(guest)
    env = {
        "ASSAY_HOST_ROOT": f"{guest.folder}/$(ASSAY_NODE_NAME)/root",
        "STANDIN_NODE": f"{guest.folder}/$(ASSAY_NODE_NAME)/node.json",
        "ASSAY_LIB_DIR": f"{guest.folder}/{PORTABLE}/tests",
    }
    values = {
        "image": IMAGE,
        "nodeSelector": {"checked": True},
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "volumes": [volume],
        "volumeMounts": [mount],
        "check": {"intervalSeconds": 10, "args": ["--timeout", "5m"]},
        "condition": {"staleSeconds": 3600},
        "cordon": {"enabled": True},
        "history": {"enabled": True},
        "sdc": {"schedule": "0 0 29 2 *", "args": SHORT_SDC},
    }
    guest.output("kubectl", "label", "nodes", "node1", "node2", "checked=true")
    values = write(guest, "values.json", values)
    guest.output("helm", "install", "assay", ROOT / "deploy/helm/assay", "--values", values)


def check_pod(guest, node):
    selectors = "-l=app.kubernetes.io/component=check", f"--field-selector=spec.nodeName={node}"
    return get(guest, "pods", *selectors)["items"][0]


def in_pod(guest, pod, container, *words):
    return guest.run("kubectl", "exec", pod["metadata"]["name"], "-c", container, "--", *words)


def metrics(guest, pod):
    page = f"http://{pod['status']['podIP']}:9410/metrics.txt"
    return guest.run("busybox", "wget", "-qO-", page).stdout


def run_checked_job(guest, name, node):
    """As the manual does it, with the stand-in's folder added. Gives the pod's last status."""
    volume, mount = shared(guest)
    pod = job_pod(name, node, 8, "true")
    pod["spec"] |= {"nodeName": node, "volumes": [volume]}
    pod["spec"]["initContainers"] = [{"name": "assay-preflight", "volumeMounts": [mount]}]
    write(guest, "job.json", pod)
    script = """kubectl get configmap assay-preflight -o 'jsonpath={.data.pod}' >preflight.yaml
        kubectl patch --local -f job.json --patch-file preflight.yaml -o yaml |
            kubectl apply -f -"""
    done = guest.start(script)()
    assert done.returncode == 0, done.stderr

    def ended():
        status = get(guest, f"pod/{name}")["status"]
        return status["phase"] in ("Succeeded", "Failed") and status

    return guest.wait(ended, 3)


def test_a_faulty_node_has_its_condition_and_is_cordoned_until_it_is_repaired(guest, chart):
    await_condition(guest, "node1", "False")
    guest.wait(lambda: get(guest, "node/node2")["spec"].get("unschedulable"), 3)
    healthy, faulty, _ = get(guest, "nodes")["items"]
    assert not healthy["spec"].get("unschedulable")
    assert condition_of(faulty)["status"] == "True"
    assert condition_of(faulty)["message"].startswith("FAIL: gpu0 health/ecc.uncorrected")
    pod = check_pod(guest, "node2")
    assert 'assay_verdict{node="node2",verdict="FAIL"} 1\n' in metrics(guest, pod)

    refused = run_checked_job(guest, "refused", "node2")
    assert refused["phase"] == "Failed"
    assert (
        "ecc.uncorrected" in refused["initContainerStatuses"][0]["state"]["terminated"]["message"]
    )

    pose(guest, "node2")
    await_condition(guest, "node2", "False")
    guest.wait(lambda: not get(guest, "node/node2")["spec"].get("unschedulable"), 3)
    assert run_checked_job(guest, "let-in", "node2")["phase"] == "Succeeded"
    assert "assay-check-" in in_pod(guest, pod, "check", "ls", "/var/lib/assay/checks/node2").stdout


def test_a_check_may_change_only_its_own_condition(guest, chart):
    await_condition(guest, "node1", "False")
    script = """. /scripts/api.sh
        api PATCH /api/v1/nodes/node2/status '{"status": {"phase": "Running"}}'
        api PATCH /api/v1/nodes/node1/status '{"metadata": {"labels": {"a": "b"}}}'"""
    refusals = in_pod(guest, check_pod(guest, "node1"), "publish", "sh", "-c", script).stderr
    assert "only its own node" in refusals and "only its own condition" in refusals


def test_sdc_runs_on_the_idle_node_and_waits_for_the_busy_one(guest, tenant, chart):
    await_condition(guest, "node2", "False")
    guest.output("kubectl", "create", "job", "now", "--from=cronjob/assay-schedule-sdc")
    pod = check_pod(guest, "node2")
    page = guest.wait(lambda: "assay_sdc_" in (page := metrics(guest, pod)) and page, 5)
    assert any(
        f'assay_sdc_verdict{{node="node2",verdict="{v}"}} 1' in page for v in ("PASS", "WARN")
    )
    tests = get(guest, "pods", "-l=app.kubernetes.io/component=sdc")["items"]
    assert {test["spec"].get("nodeName") for test in tests} == {"node2", None}


def test_no_pass_outlasts_its_check_or_the_chart(guest, chart):
    await_condition(guest, "node2", "False")
    guest.output("kubectl", "label", "node", "node2", "checked-")
    old = {"type": "GPUUnhealthy", "status": "False", "lastHeartbeatTime": "2020-01-01T00:00:00Z"}
    patch = json.dumps({"status": {"conditions": [old]}})
    guest.output("kubectl", "patch", "node", "node3", "--subresource=status", "-p", patch)
    await_condition(guest, "node2", "Unknown")
    await_condition(guest, "node3", "Unknown")

    guest.output("helm", "uninstall", "assay", "--timeout=15m")
    assert [condition_of(node) for node in get(guest, "nodes")["items"]] == [None] * 3
    guest.wait(lambda: not get(guest, "pods,jobs", "-l=app.kubernetes.io/name=assay")["items"], 3)
