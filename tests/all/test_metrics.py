"""The alert rules and the dashboard, in a real Prometheus that scrapes stand-in nodes: through the
chart's scripts, server and PodMonitor, and through node_exporter."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import time

import pytest
from conftest import ROOT, run_program
from pipes_rig import flip_result
from rigs.prometheus import Prometheus, Server, unpack, wait
from standin.node import UNREADABLE, make_node

CHART = ROOT / "deploy/helm/assay"
ALL_ON = [f"--set=metrics.{key}.enabled=true" for key in ("podMonitor", "rules", "dashboard")]
SHORT_SDC = (
    "--skip=memtest,pipes,train --set=sdc.seconds=1ms --set=sdc.length=1us --set=sdc.units=int32"
)
STAMP = "last_run_timestamp_seconds"
FAIL, UNCHECKED, INCOMPLETE, WARN, PASS = 4, 3, 2, 1, 0
# Of each of the chart's nodes: its state, and the alert that it comes to.
NODES = {
    "healthy": (PASS, None),
    "never-idle": (PASS, None),
    "warned": (WARN, None),
    "failed": (FAIL, "AssayNodeFailed"),
    "log-wrapped": (FAIL, "AssayNodeFailed"),
    "unreadable": (INCOMPLETE, "AssayNodeUndecided"),
    "misused": (UNCHECKED, "AssayCheckMissing"),
    "corrupts": (FAIL, "AssaySdcFailed"),
    "sdc-undecided": (INCOMPLETE, "AssaySdcUndecided"),
}
ALERTS = {(alert, node) for node, (_, alert) in NODES.items() if alert}


@pytest.fixture(scope="module")
def programs(build):
    return unpack(build / "tools/prometheus")


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    """Gives the objects of templates/metrics.yaml by kind. Helm itself turns them into JSON."""
    tools = subprocess.check_output([ROOT / "tests/rigs/k8s-vm.sh", "--tools"], text=True).strip()
    reader = tmp_path_factory.mktemp("reader")
    (reader / "Chart.yaml").write_text("{apiVersion: v2, name: reader, version: 0.1.0}")
    (reader / "templates").mkdir()
    (reader / "templates/json.yaml").write_text("{{ toJson .Values }}")

    def helm(*words, text=None):
        return subprocess.check_output([f"{tools}/helm", "template", *words], input=text, text=True)

    def objects(*settings):
        documents = helm("site", CHART, "--set=image=assay", *settings).split("\n---\n")
        ours = [text for text in documents if "Source: assay/templates/metrics.yaml" in text]
        lines = [helm(reader, "--values=-", text=text).strip().splitlines()[-1] for text in ours]
        return {found["kind"]: found for found in map(json.loads, lines)}

    return objects


@pytest.fixture(scope="module")
def objects(render):
    return render(*ALL_ON)


class Pod:
    """The chart's scripts on one stand-in node."""

    def __init__(self, build, folder, name):
        self.folder = folder / name
        self.node = make_node(self.folder, gpus=2, number=list(NODES).index(name))
        self.folder.mkdir()
        (self.folder / "assay").symlink_to(build / "tests/assay-faulty")
        self.settings = {"PATH": f"{self.folder}:{os.environ['PATH']}", "ASSAY_NODE_NAME": name}
        self.settings |= dict.fromkeys(("STATE", "SHARED"), str(self.folder))

    def sdc(self, *options, faults=()):
        env = self.settings | self.node.env() | {"ASSAY_FAULTS": json.dumps(faults)}
        words = [CHART / "files/sdc.sh", *SHORT_SDC.split(), *options]
        return run_program("sh", words, self.folder, env).returncode

    def check(self, *options):
        """One round of the loop, whose `sleep` ends it."""
        (self.folder / "sleep").write_text('#!/bin/sh\nkill "$PPID"\n')
        (self.folder / "sleep").chmod(0o755)
        env = self.settings | self.node.env()
        run_program("sh", [CHART / "files/check.sh", *options], self.folder, env)


@pytest.fixture(scope="module")
def pods(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pods")
    pod = {name: Pod(build, folder, name) for name in NODES}
    assert pod["healthy"].sdc() == 0
    assert pod["corrupts"].sdc(faults=[flip_result("int32", 2, 1, part="gpu1", from_=3)]) == 1
    pod["sdc-undecided"].node.gpus[1].update(processes=1, memory_used_bytes=70 << 30)
    assert pod["sdc-undecided"].sdc() == 3
    pod["warned"].node.gpus[0]["ecc_corrected"] = 5000
    pod["failed"].node.gpus[1]["pcie_width"] = 8
    pod["failed"].node.xid(0, 79)
    pod["unreadable"].node.gpus[1]["pcie_width"] = UNREADABLE
    pod["log-wrapped"].node.xid(0, 79)
    pod["log-wrapped"].check()
    pod["log-wrapped"].node.kernel_log = None
    for name in NODES:
        pod[name].check(*["--no-such-option"] * (name == "misused"))
    return folder


@pytest.fixture(scope="module")
def stack():
    with contextlib.ExitStack() as servers:
        yield servers


@pytest.fixture(scope="module")
def httpd(stack, pods):
    words = "busybox", "httpd", "-f", "-p", "ADDRESS", "-h", pods
    return Server(stack, "/healthy/www/metrics.txt", *words)


def snake_case(mapping):
    return {re.sub("[A-Z]", r"_\g<0>", key).lower(): value for key, value in mapping.items()}


def settle(prometheus, targets):
    """Until each target has been scraped, and the rules have then run from first to last."""
    wait(lambda: len(prometheus.query("up")) == targets)
    [(_, now)] = prometheus.query("vector(time())")
    wait(lambda: prometheus.query(f"timestamp(node:assay_state:max) > {now}"))
    return prometheus


@pytest.fixture(scope="module")
def cluster(stack, programs, tmp_path_factory, objects, httpd):
    """Its job is what the operator makes of the PodMonitor."""
    [endpoint] = objects["PodMonitor"]["spec"]["podMetricsEndpoints"]
    targets = [
        {
            "targets": [httpd.address],
            "labels": {
                "__metrics_path__": f"/{name}/www{endpoint['path']}",
                "__meta_kubernetes_pod_node_name": name,
                "pod": f"site-check-{number}",
            },
        }
        for number, name in enumerate(NODES)
    ]
    job = {
        "job_name": "default/site-check",
        "honor_labels": endpoint["honorLabels"],
        "relabel_configs": list(map(snake_case, endpoint["relabelings"])),
        "static_configs": targets,
    }
    folder = tmp_path_factory.mktemp("cluster") / "prometheus"
    rules = json.dumps(objects["PrometheusRule"]["spec"])
    return settle(Prometheus(stack, programs, folder, rules, [job]), len(NODES))


def alerts(prometheus):
    """The annotations of those that fire or are pending."""
    found = prometheus.api("alerts")["alerts"]
    return {(a["labels"]["alertname"], a["labels"].get("node")): a["annotations"] for a in found}


def states(prometheus):
    return {labels["node"]: value for labels, value in prometheus.query("node:assay_state:max")}


def test_the_chart_ships_nothing_until_asked_and_then_takes_the_sites_labels(render):
    assert render() == {}
    made = render(*ALL_ON, "--set=metrics.rules.labels.release=7,sdc.enabled=false")
    assert made["PrometheusRule"]["metadata"]["labels"]["release"] == "7"
    assert made["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert made["ConfigMap"]["data"] == {"assay.json": (CHART / "files/dashboard.json").read_text()}
    assert set(re.findall(r'"alert": "(AssaySdc\w+)', json.dumps(made))) == {"AssaySdcFailed"}


def test_the_pages_are_clean_and_typed_as_prometheus_3_demands(programs, httpd):
    for name in NODES.keys() - {"misused"}:
        headers, page = httpd.get(f"/{name}/www/metrics.txt")
        assert headers["Content-Type"] == "text/plain"
        done = run_program(programs / "promtool", ["check", "metrics"], ROOT, input=page)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_a_node_has_one_name_which_outlasts_its_pod(cluster):
    assert not cluster.query('{exported_node!=""}') + cluster.query('{pod!=""}')
    assert {(up["node"], up["instance"]) for up, _ in cluster.query("up")} == {
        (n, n) for n in NODES
    }


def test_each_bad_node_has_one_alert_with_part_and_cause(cluster):
    found = alerts(cluster)
    assert found.keys() == ALERTS
    assert states(cluster) == {name: state for name, (state, _) in NODES.items()}
    said = {node: annotations["description"] for (_, node), annotations in found.items()}
    assert re.search(r"^gpu1 \(serial \d+\) health/pcie.width: narrow link", said["failed"], re.M)
    assert re.search(r"^gpu0 \(serial \d+\) xid/79: .+ Action: \w", said["failed"], re.M)
    assert re.match(r"gpu1 \(serial \d+\) sdc.*: wrong data", said["corrupts"])
    assert said["unreadable"].startswith("gpu1 health/pcie.width: ")
    assert "gpu1 sdc" in said["sdc-undecided"]
    assert said["log-wrapped"] == "No check has cleared an earlier failure."


class Future:
    """What a Prometheus has scraped, continued in promtool's own time, in steps of `step_s`."""

    def __init__(self, programs, folder, prometheus, step_s=60, steps=200):
        self.promtool, self.folder, self.rules = programs / "promtool", folder, prometheus.rules
        self.step_s, self.steps, self.series = step_s, steps, {}
        for labels, value in prometheus.query('{__name__=~"up|assay_.*", bench=""}'):
            name = labels.pop("__name__")
            pairs = ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items())
            values = [step * step_s if name.endswith(STAMP) else value for step in range(steps)]
            self.series[f"{name}{{{pairs}}}"] = values

    def change(self, node, start, values, name=""):
        """From step `start`, gives other values to the node's series whose names begin so."""
        for series, old in self.series.items():
            if f'node="{node}"' in series and series.startswith(name):
                old[start : start + len(values)] = values

    def vanish(self, node, start, steps):
        self.change(node, start, ["stale"] + ["_"] * (steps - 1))

    def expect(self, firing_by_step):
        checks = [
            {
                "expr": 'group by (alertname, node) (ALERTS{alertstate="firing"})',
                "eval_time": f"{step * self.step_s}s",
                "exp_samples": [
                    {
                        "labels": f'{{alertname="{alert}",node="{node}"}}'.replace(',node=""', ""),
                        "value": 1,
                    }
                    for alert, node in firing
                ],
            }
            for step, firing in firing_by_step.items()
        ]
        series = [{"series": s, "values": " ".join(map(str, v))} for s, v in self.series.items()]
        interval = f"{self.step_s}s"
        case = {"interval": interval, "input_series": series, "promql_expr_test": checks}
        test = {"rule_files": [str(self.rules)], "evaluation_interval": interval, "tests": [case]}
        (self.folder / "test.json").write_text(json.dumps(test))
        done = run_program(self.promtool, ["test", "rules", "test.json"], self.folder)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def future(programs, tmp_path, cluster):
    return lambda **options: Future(programs, tmp_path, cluster, **options)


def test_failures_fire_at_once_and_the_rest_after_a_wait(future):
    at_once = {alert for alert in ALERTS if alert[1] not in ("unreadable", "misused")}
    future().expect({0: at_once, 14: at_once, 15: ALERTS, 120: ALERTS})


def test_a_reboot_neither_raises_an_alert_nor_ends_one_but_a_repair_does(future):
    times = future()
    times.vanish("healthy", 20, 12)
    times.vanish("failed", 20, 12)
    times.change("failed", 40, [0] * 160, "assay_verdict")
    times.change("failed", 40, [0] * 160, "assay_failure_stands")
    times.expect(
        dict.fromkeys(range(20, 40), ALERTS) | {40: ALERTS - {("AssayNodeFailed", "failed")}}
    )


def test_a_check_that_hangs_or_vanishes_fires_unless_its_node_was_deleted(future):
    times = future()
    for name in NODES:
        times.series[f'kube_node_info{{node="{name}"}}'] = [1] * 200
    times.change("healthy", 20, [20 * 60] * 180, f"assay_{STAMP}")
    times.change("warned", 21, ["stale"] + ["_"] * 179, ("assay_", "up"))
    times.vanish("never-idle", 21, 180)
    stopped = {("AssayCheckStopped", "healthy"), ("AssayCheckStopped", "warned")}
    times.expect({35: ALERTS, 36: ALERTS | stopped, 190: ALERTS | stopped})


def test_a_prometheus_that_scrapes_no_check_says_so(future):
    times = future()
    times.series.clear()
    times.expect({14: set(), 15: {("AssayCheckMissing", "")}})


@pytest.mark.parametrize("days", [7, 2])
def test_sdc_is_overdue_where_it_has_stopped_or_never_run(future, render, tmp_path, days):
    times = future(step_s=3600)
    times.rules = tmp_path / "rules.json"
    made = render(ALL_ON[1], f"--set=metrics.rules.sdcOverdueDays={days}")
    times.rules.write_text(json.dumps(made["PrometheusRule"]["spec"]))
    times.change("sdc-undecided", 0, [0] * 200, f"assay_sdc_{STAMP}")
    late = {("AssaySdcOverdue", n) for n in ("never-idle", "warned", "unreadable", "sdc-undecided")}
    times.expect({days * 24 - 1: ALERTS, days * 24: ALERTS | late})


def ask_panels(prometheus, node):
    """Each panel's series, with the variables filled in as Grafana does."""
    answers = {}
    for panel in json.loads((CHART / "files/dashboard.json").read_text())["panels"]:
        [target] = panel["targets"]
        query = target["expr"].replace("$node", node).replace("$__range", "21600s")
        if target.get("instant"):
            found = prometheus.api("query", query=query)
        else:
            now = time.time()
            found = prometheus.api("query_range", query=query, start=now - 60, end=now, step=1)
        answers[panel["title"]] = found["result"]
        for transformation in panel.get("transformations", []):
            columns = transformation["options"].get("indexByName", {}).keys() - {"Value", "peer"}
            assert all(any(c in s["metric"] for s in found["result"]) for c in columns), columns
    return answers


def test_every_query_of_the_dashboard_returns_data_with_bad_nodes_first(cluster):
    _, variable = json.loads((CHART / "files/dashboard.json").read_text())["templating"]["list"]
    match, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    assert cluster.api(f"label/{label}/values", **{"match[]": match}) == sorted(NODES)

    panels = ask_panels(cluster, variable["allValue"])
    assert [title for title, series in panels.items() if not series] == []
    counts = [
        panels[t][0]["value"][1] for t in ("FAIL", "Not checked", "INCOMPLETE", "WARN", "PASS")
    ]
    assert counts == ["3", "1", "2", "1", "2"]
    order = [NODES[series["metric"]["node"]][0] for series in panels["Nodes, worst first"]]
    assert order == sorted((state for state, _ in NODES.values()), reverse=True)
    first = {series["metric"]["node"] for series in panels["Findings, worst first"][:3]}
    assert first == {"failed", "corrupts"}

    chosen = ask_panels(cluster, "(corrupts|warned)").values()
    assert all(chosen)
    assert {s["metric"].get("node") for p in chosen for s in p} == {None, "corrupts", "warned"}


def test_the_same_files_work_behind_node_exporter(stack, programs, assay, pods, tmp_path):
    """With the manual's own line for an sdc run."""
    [line] = re.findall(r"^assay report RUN .*", (ROOT / "docs/kubernetes.md").read_text(), re.M)
    exporters = []
    for name in ("healthy", "corrupts", "forgotten"):
        folder = tmp_path / name
        folder.mkdir()
        if name != "forgotten":
            node = make_node(folder, gpus=2)
            node.gpus[0]["rows_failed"] = int(name == "corrupts")
            assay(
                "check",
                "--textfile",
                folder / "assay.prom",
                env=node.env() | {"ASSAY_NODE_NAME": name},
            )
            [run] = (pods / name / "sdc").iterdir()
            path = {"PATH": f"{pods / name}:{os.environ['PATH']}", "ASSAY_FAULTS": "[]"}
            run_program("sh", ["-c", line.replace("RUN", shlex.quote(str(run)))], folder, path)
        options = "--collector.disable-defaults", "--collector.textfile", "--log.level=error"
        options += f"--collector.textfile.directory={folder}", "--web.listen-address=ADDRESS"
        exporters.append(
            Server(stack, "/", programs / "prometheus-node-exporter", *options).address
        )
    job = {
        "job_name": "node",
        "static_configs": [{"targets": exporters, "labels": {"assay": "expected"}}],
    }
    rules = (CHART / "files/rules.yaml").read_text()
    site = settle(Prometheus(stack, programs, tmp_path / "prometheus", rules, [job]), 3)

    assert not site.query("node_textfile_scrape_error > 0")
    failed = {("AssayNodeFailed", "corrupts"), ("AssaySdcFailed", "corrupts")}
    bad = failed | {("AssayCheckMissing", "127.0.0.1")}
    assert alerts(site).keys() == bad
    assert all(ask_panels(site, ".*").values())
    times = Future(programs, tmp_path, site)
    times.change("healthy", 20, [20 * 60] * 180, f"assay_{STAMP}")
    times.expect({0: failed, 45: bad, 46: bad | {("AssayCheckStopped", "healthy")}})
