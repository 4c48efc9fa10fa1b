"""Stands in for a launcher and the member that it starts, on a made-up fabric of four rails.

    python scripted_agent.py FOLDER -N -w HOST assay member KEY=VALUE...

FOLDER/faults.json maps "HOST" to dead or mute; "HOST nicN" or "* nicN" to dead, unset or slow; and
"link" to two hosts between which data is corrupted. With "revoked", nothing starts after the roll
call. "FROM TO nicN" is slow for that flow alone. "crowded" lists the leaves, each a list of hosts,
between which pairs are slow while all send at once. "half" lists the hosts whose ports have
half the rate, and "capped" those that reach 60% of the full rate whatever their ports can do.
With "most_gbps", no team is faster than that. "shared" lists pairs that are slow whenever the head
has another launch running. "most" is how many launches can run at once.
"""

import json
import os
import sys
import time

folder, host = sys.argv[1], sys.argv[4]
order = dict(word.split("=", 1) for word in sys.argv[7:])
if "private" in order:
    order |= dict(word.split("=", 1) for word in input().split())
with open(f"{folder}/faults.json") as file:
    faults = json.load(file)


def say(what, **more):
    text = json.dumps({"say": what, **more})
    print(f"{host}: @assay+{text[:9]}\r\nchatter\n{host}: @assay.{text[9:]}", flush=True)


def team():
    """The members of a team find each other by its job and secret, as real ones do."""
    path = f"{folder}/{order['job']}{order['secret']}"
    with open(path, "a") as file:
        file.write(f"{host}\n")
    while True:
        with open(path) as file:
            hosts = file.read().split()
        if len(hosts) == int(order["size"]):
            return hosts
        time.sleep(0.002)


def figure(name, part, value):
    place = {"type": "metric", "bench": order["do"], "name": name, "part": part}
    return {**place, "value": value, "unit": "GB/s", "better": "higher"}


def launches():
    """Those that the head has started, and not yet seen the end of."""
    with open(f"/proc/{os.getppid()}/task/{os.getppid()}/children") as file:
        return len(file.read().split())


def is_slow(hosts, part):
    if sorted(hosts) in faults.get("shared", []) and company > len(hosts):
        return True
    other = hosts[hosts[0] == host]
    apart = any(host in leaf and other not in leaf for leaf in faults.get("crowded", []))
    at_once = order.get("opt.seconds") == "2"
    return faults.get(f"{host} {other} {part}") == "slow" or (apart and at_once)


def measure_beside_a_flood():
    """The first time that a team measures is the quiet one."""
    path = f"{folder}/measured {order['do']} {host}"
    slowdown = 3 if os.path.exists(path) else 1
    open(path, "a").close()
    delay = {**figure("time", "nic0", 2 * slowdown), "unit": "us", "better": "lower"}
    figures = [{**delay, "params": {"bytes": 8}}]
    figures.append({**figure("rate", "nic0", 48 / slowdown), "params": {"bytes": 1 << 20}})
    if order["do"] == "rdma" or order["rank"] == "0":
        say("result", grade="PASS", figures=figures)
    return 0


def work():
    hosts, figures, problems, wrong = team(), [], [], False
    if "opt.ports" in order or order.get("opt.collectives") == "all_reduce":
        return measure_beside_a_flood()
    for part in [f"nic{n}" for n in range(4)] if order["do"] == "rdma" else ["host"]:
        key = part if order["do"] == "rdma" else order["do"]
        met = {faults.get(f"{member} {key}") for member in [*hosts, "*"]}
        if "link" in faults and set(faults["link"]) <= set(hosts):
            met.add("wrong")
        wrong |= "wrong" in met
        if met & {"dead", "wrong"}:
            problems.append({"status": "FAIL", "check": key, "part": part, "message": "broken"})
        elif "unset" in met:
            problems.append(
                {"status": "INCOMPLETE", "check": key, "part": part, "message": "no key"}
            )
        else:
            name = "write_bw" if order["do"] == "rdma" else "busbw"
            rate = 30 if "slow" in met or is_slow(hosts, part) else 48
            figures.append(figure(name, part, rate))
            if "half" in faults:
                scale = 0.5 if set(hosts) & set(faults["half"]) else 1
                most = 30 if set(hosts) & set(faults.get("capped", [])) else rate
                most = min(most, faults.get("most_gbps", most))
                figures[-1] |= {"value": min(rate * scale, most), "nominal": 50 * scale}
            if order["do"] == "collective":
                params = {"collective": "all_reduce", "bytes": 1 << 30}
                figures[-1]["params"] = params
                figures.append({**figure(name, part, 2), "params": params | {"bytes": 1 << 20}})
    if order["do"] == "rdma" or order["rank"] == "0":
        grade = min((problem["status"] for problem in problems), default="PASS")
        say("result", grade=grade, figures=figures, problems=problems, wrong_data=wrong)
    return int(bool(problems))


company = launches() if {"shared", "most"} & set(faults) else 0
if company > faults.get("most", company):
    sys.exit("no port is free")
if "revoked" in faults and order["do"] != "call":
    os.makedirs(f"{folder}/all-gone", exist_ok=True)
if os.path.exists(f"{folder}/all-gone"):
    sys.exit("Permission denied (publickey)")
if faults.get(host) == "dead" or os.path.exists(f"{folder}/{host}-gone"):
    sys.exit("connect to host port 22: No route to host")
machine = host.removesuffix(".ib")
places = [f"nic{n}" for n in range(4)]
ports = {"places": places, "ports": 4, "port_gbps": 25 if host in faults.get("half", []) else 50}
say("hello", host=machine, boot=machine, private="private" in order, **ports)
if faults.get(host) == "mute" and order["do"] != "call":
    os.mkdir(f"{folder}/{host}-gone")
    time.sleep(600)
say("bye", status=0 if order["do"] == "call" else work())
