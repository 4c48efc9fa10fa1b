"""Stands in for kubectl 1.34 and a cluster, with a real one's objects and messages, shortened.

    python kubectl.py FOLDER [--namespace=NAME] VERB...

FOLDER/cluster.json has `nodes`, each of which may have `gpus` (capacity, allocatable), `resources`,
`ready`, `answers`, `boot`, and `pod`, the fate of its pod: a key of FATES, "quota" or "deleted".
`forbidden` lists verbs. Each object that is made is a file in FOLDER/objects. `exec` runs its
command here, with the node's name in NODE.
"""

import json
import os
import sys

folder, *words = (word for word in sys.argv[1:] if not word.startswith("--namespace="))
objects = f"{folder}/objects"
with open(f"{folder}/cluster.json") as file:
    cluster = json.load(file)
with open(f"{folder}/calls", "a") as file:
    print(*sys.argv[2:], file=file)


def waiting(**state):
    return {"phase": "Pending", "containerStatuses": [{"state": {"waiting": state}}]}


FATES = {
    "running": {
        "phase": "Running",
        "podIP": "127.0.0.1",
        "containerStatuses": [{"state": {"running": {"startedAt": "2026-01-01T00:00:00Z"}}}],
    },
    "creating": waiting(reason="ContainerCreating"),
    "no-image": waiting(reason="ImagePullBackOff", message='Back-off pulling image "assay:1"'),
    "busy": {
        "phase": "Failed",
        "reason": "OutOfnvidia.com/gpu",
        "message": "Pod was rejected: Node didn't have enough resource: nvidia.com/gpu, "
        "requested: 8, used: 1, capacity: 8",
    },
    "evicted": {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory."},
}


def node(name, about):
    capacity, allocatable = (
        {
            "cpu": "2",
            **({"nvidia.com/gpu": str(count)} if count else {}),
            **about.get("resources", {}),
        }
        for count in about.get("gpus", (8, 8))
    )
    ready = {"type": "Ready", "status": "True", "message": "kubelet is posting ready status"}
    if not about.get("ready", True):
        ready |= {"status": "Unknown", "message": "Kubelet stopped posting node status."}
    conditions = [{"type": "MemoryPressure", "status": "False"}, ready]
    status = {"capacity": capacity, "allocatable": allocatable, "conditions": conditions}
    status["nodeInfo"] = {"bootID": about.get("boot", "first")}
    return {"kind": "Node", "metadata": {"name": name}, "spec": {}, "status": status}


def fate_of(pod):
    return cluster["nodes"][pod["spec"]["nodeName"]].get("pod", "running")


def pods():
    for name in os.listdir(objects):
        with open(f"{objects}/{name}") as file:
            item = json.load(file)
        if item["kind"] == "Pod" and fate_of(item) != "deleted":
            yield item | {"status": FATES[fate_of(item)]}


def create(item):
    name = item["metadata"]["name"]
    if item["kind"] == "Pod" and fate_of(item) == "quota":
        refusal = f'pods "{name}" is forbidden: exceeded quota: gpus, requested: pods=1'
        print(
            f'Error from server (Forbidden): error when creating "STDIN": {refusal}',
            file=sys.stderr,
        )
        return False
    item["metadata"]["uid"] = "1b2c"
    with open(f"{objects}/{name}", "x") as file:
        json.dump(item, file)
    return True


if words[0] in cluster.get("forbidden", ()):
    sys.exit(
        f'Error from server (Forbidden): it is forbidden: User "ops" cannot {words[0]} resource'
    )
if words[:2] == ["get", "nodes"]:
    nodes = {} if "kind=none" in words else cluster["nodes"]
    json.dump({"kind": "List", "items": [node(*each) for each in nodes.items()]}, sys.stdout)
elif words[:2] == ["get", "pods"]:
    json.dump({"kind": "List", "items": list(pods())}, sys.stdout)
elif words[0] == "create":
    given = json.load(sys.stdin)
    made = [create(item) for item in given.get("items", [given])]
    json.dump(given, sys.stdout)
    sys.exit(not all(made))
elif words[0] == "delete":
    for name in os.listdir(objects):
        os.remove(f"{objects}/{name}")
elif words[0] == "exec":
    name, command = words[words.index("--") - 1], words[words.index("--") + 1 :]
    pod = next((pod for pod in pods() if pod["metadata"]["name"] == name), None)
    if not pod or pod["status"]["phase"] != "Running":
        sys.exit(f'Error from server (NotFound): pods "{name}" not found')
    if not cluster["nodes"][pod["spec"]["nodeName"]].get("answers", True):
        sys.exit("Error from server: error dialing backend: dial tcp: connect: no route to host")
    os.execvpe(command[0], command, os.environ | {"NODE": pod["spec"]["nodeName"]})
else:
    assert words[:2] == ["patch", "job"] and os.path.exists(f"{objects}/{words[2]}"), words
