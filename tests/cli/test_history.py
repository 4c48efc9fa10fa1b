"""`assay history`: what declines, grows, flaps or returns, what was swapped, and kept checks."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from standin.node import make_node
from weeks import WEEK, add_ports, add_xid, put_card, records_of, scale, week_run, write


@pytest.fixture
def history(assay, tmp_path):
    """Gives the exit status, history's own findings, and the whole document."""

    def run(runs, *options):
        done = assay("history", write(tmp_path / "all.jsonl", runs), "--format=json", *options)
        assert done.stdout, done.stderr
        document = json.loads(done.stdout)
        found = {
            (node["node"], f["part"], f["check"].removeprefix("history/"), f["status"])
            for node in document["nodes"]
            for f in node["findings"]
            if f["check"].startswith("history/")
        }
        return done.returncode, found, document

    return run


def weeks(count, node="n01", **options):
    return [week_run(node, week, **options) for week in range(count)]


def decline(runs, bench, parts=None, rate=0.005, last=4):
    for step, run in enumerate(runs[-last:], 1):
        scale(run, bench, 1 - rate * step, parts)
    return runs


def test_a_decline_is_named_before_the_limit(history, assay, tmp_path):
    (tmp_path / "site.yaml").write_text("limits: [{metric: hbm/read, min: 3000, source: us}]")
    runs = decline(weeks(10), "hbm", {"gpu2"})
    status, found, document = history(runs[::-1], "--limits=site.yaml")
    assert (status, found) == (0, {("n01", "gpu2", "decline", "WARN")})
    (finding,) = [f for f in document["nodes"][0]["findings"] if f["check"] == "history/decline"]
    assert finding["serial"] == runs[0].parts[2]["serial"]
    assert finding["shortfall"] == pytest.approx(0.02, abs=0.006)
    assert finding["repeat"] == "assay bench hbm --devices 2"
    assert assay("history", "all.jsonl", "-o", "page.html", "--strict").returncode == 1
    assert "had it kept up with its peers" in (tmp_path / "page.html").read_text()


@pytest.mark.heavy
def test_a_driver_the_season_and_another_method_blame_no_part(history):
    runs = []
    for number, week in itertools.product(range(3), range(10)):
        run = week_run(f"n{number}", week, gpus=2)
        scale(run, "burn", 1 - 0.005 * week)
        if week > 4 + number:
            run.header["versions"] = {"driver": "590"}
            scale(run, "gemm", 0.95)
        if week > 6 and number == 0:
            run.find("hbm/read", "gpu1").update(params={"bytes": 1 << 26}, value=3000)
        runs.append(run)
    assert history(runs)[1] == set()


@pytest.mark.heavy
def test_a_whole_node_is_blamed_only_against_others(history):
    hot = decline(weeks(18, gpus=2), "burn", rate=0.01)
    assert history(hot)[1] == {("n01", "host", "decline", "INFO")}
    others = weeks(18, "n02", gpus=2) + weeks(18, "n03", gpus=2)
    assert history(hot + others)[1] == {("n01", "host", "decline", "WARN")}


def test_a_lone_card_is_held_to_its_past_and_links_blame_their_gpu(history):
    lone = decline(weeks(12, gpus=1), "hbm", rate=0.01)
    assert history(lone)[1] == {("n01", "gpu0", "decline", "WARN")}
    links = decline(weeks(8, gpus=6), "peer-link", {"gpu4"}, rate=0.01)
    assert history(links)[1] == {("n01", "gpu4", "decline", "WARN")}


@pytest.mark.parametrize("worn", [False, True])
@pytest.mark.heavy
def test_a_card_is_followed_to_another_node(history, worn):
    one, other = weeks(14, "n01"), weeks(14, "n02")
    moved, spare = dict(one[0].parts[1]), dict(other[0].parts[3])
    for week in range(9, 14):
        put_card(one[week], 1, spare)
        put_card(other[week], 3, moved)
        scale(other[week], "burn", 0.96, {"gpu3"})  # a hotter slot
    for week in range(3, 14) if worn else []:
        scale(
            (one, other)[week >= 9][week], "hbm", 1 - week / 300, {"gpu3" if week >= 9 else "gpu1"}
        )
    _, found, document = history(one + other)
    swaps = {("n01", "host", "swap", "INFO"), ("n02", "host", "swap", "INFO")}
    assert found - swaps == ({("n02", "gpu3", "decline", "WARN")} if worn else set())
    swap = next(swap for swap in document["swaps"] if swap["node"] == "n02")
    assert (swap["in"]["uuid"], swap["out"]["uuid"]) == (moved["uuid"], spare["uuid"])
    assert swap["came_from"] == "n01 gpu1"
    places = history(one + other, "--part", moved["serial"])[2]["part"]["places"]
    assert [(p["node"], p["part"], p["runs"]) for p in places] == [
        ("n01", "gpu1", 9),
        ("n02", "gpu3", 5),
    ]


@pytest.mark.parametrize(
    ("counts", "reboots", "flagged"),
    [
        ([2, 1, 3, 5, 10, 20, 40, 80], True, True),
        ([800] * 8, True, True),  # under the limit in each boot
        ([800] * 8, False, False),
        ([10, 20, 30, 40, 50, 60, 70, 80], False, False),
        ([900, 900, 900, 900, 900, 0, 0, 3], False, False),
    ],
)
def test_errors_that_grow(history, counts, reboots, flagged):
    runs = [week_run("n01", week, gpus=2, boot=week * reboots) for week in range(8)]
    for run, count in zip(runs, counts, strict=True):
        run.find("health/ecc.corrected", "gpu1")["value"] = count
    assert history(runs)[1] == ({("n01", "gpu1", "errors", "WARN")} if flagged else set())


@pytest.mark.parametrize(
    ("downs", "reboots", "blamed"),
    [
        (lambda week: [2, 2 + week, 2 + (week > 3), 2], False, "nic1"),
        (lambda week: [3, 2, 4, 2], True, None),
        (lambda week: [week] * 4, False, "host"),
    ],
)
def test_ports_that_flap(history, downs, reboots, blamed):
    runs = [week_run("n01", week, gpus=1, boot=week * reboots) for week in range(6)]
    for week, run in enumerate(runs):
        add_ports(run, downs(week))
    assert history(runs)[1] == ({("n01", blamed, "flaps", "WARN")} if blamed else set())


def course(story):
    """A run for each letter: . well, x an Xid, r one before a reset, b both, e an ECC error,
    m wrong data, a an Xid on all GPUs. A bar is a reboot."""
    runs, boot = [], 0
    for letter in story:
        if letter == "|":
            boot = len(runs)
            continue
        run = week_run("n01", len(runs), boot=boot)
        if letter in "rb":
            add_xid(run, "gpu1", 48, reset=True)
        for gpu in run.gpus if letter == "a" else ["gpu1"] if letter in "xb" else []:
            add_xid(run, gpu, 48)
        if letter == "e":
            run.find("health/ecc.uncorrected", "gpu1")["value"] = 2
        if letter == "m":
            run.others.append({"type": "event", "kind": "mismatch", "bench": "hbm", "part": "gpu1"})
        del run.header["limits"]
        runs.append(run)
    return runs


@pytest.mark.parametrize(
    ("story", "grade"),
    [
        *((story, None) for story in ("xxx", "xrr|.", "x.x", "ee.", "xe", "mm")),
        *((story, "FAIL") for story in ("x|x", "xrx", ".b", "x|.x|.", "r|e", "e.e.", "m.m.")),
        ("a|a", "WARN"),
        ("x|" + "." * 13 + "x", "WARN"),
    ],
)
def test_a_fault_that_returns(history, story, grade):
    status, found, _ = history(course(story))
    assert {f[3] for f in found if f[1:3] == ("gpu1", "returned")} == ({grade} if grade else set())
    assert grade != "FAIL" or status == 1


@pytest.mark.parametrize("confusion", ["two names", "a wrong clock"])
def test_one_fault_and_one_count_stay_one(history, confusion):
    runs = course("xxxx" if confusion == "two names" else "xxxx|..")
    for run in runs[:4]:
        run.find("health/ecc.corrected", "gpu0")["value"] = 800
    if confusion == "two names":
        runs[1].node = runs[3].node = "n01.example.com"
    for run in runs[4:]:
        run.header["time"] -= 2.5 * WEEK
    assert history(runs)[1] == set()


def test_a_part_that_is_to_be_replaced_is_given_no_other_repair(history):
    findings = history(course("x|x"))[2]["nodes"][0]["findings"]
    actions = {f["check"]: f["action"] for f in findings if f["status"] == "FAIL"}
    assert actions["xid/48"] == actions["history/returned"]
    assert actions["xid/48"].startswith("replace it")


def test_a_returned_fault_goes_with_the_card(history):
    runs = course("x|.x|..")
    runs[2].parts[1] = {
        key: runs[2].parts[1][key] for key in ("part", "kind", "pci")
    }  # off the bus
    card = dict(runs[0].parts[1])
    put_card(runs[4], 1, {"uuid": "GPU-new", "serial": "77"})
    _, found, document = history(runs)
    assert ("n01", "gpu1 (removed)", "returned", "INFO") in found and document["verdict"] != "FAIL"
    status, _, document = history(runs, "--part", card["serial"])
    assert status == 1 and [f["check"] for f in document["part"]["failures"]] == ["xid/48"] * 2
    elsewhere = week_run("n02", 6)
    put_card(elsewhere, 0, card)
    status, found, _ = history([*runs, elsewhere])
    assert status == 1 and ("n02", "gpu0", "returned", "FAIL") in found


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.heavy
def test_its_verdict_is_the_judges_on_all_the_runs(assay, tmp_path, seed):
    rng, records = random.Random(seed), []
    for week in range(14):
        run = week_run("n01", week, gpus=2)
        del run.header["limits"]
        if rng.random() < 0.6:
            run.header["suite"] = "check"
            run.metrics = [m for m in run.metrics if m["bench"] == "health"]
        elif rng.random() < 0.4:
            scale(run, "hbm", 0.5, {"gpu0"})
        if rng.random() < 0.1:
            run.parts.pop()
            run.metrics = [m for m in run.metrics if "gpu1" not in (m["part"], m.get("peer"))]
        if week > 7 + seed % 8:
            put_card(run, 0, {"uuid": "GPU-new", "serial": "77"})
        records.append(records_of(run))
    # As from a pipe, with the records of two runs in turn.
    pairs = (itertools.zip_longest(*records[i : i + 2]) for i in range(0, 14, 2))
    text = "".join(json.dumps(r) + "\n" for pair in pairs for both in pair for r in both if r)

    def verdict(command):
        done = assay(command, "-", "--format=json", input=text)
        found = json.loads(done.stdout)["nodes"][0]["findings"]
        return done.returncode, {
            (f["status"], f["check"], f["part"]) for f in found if f["status"] != "INFO"
        }

    assert verdict("history") == verdict("judge")


def test_kept_checks_show_a_fault_that_returned_after_a_reset(assay, tmp_path):
    node = make_node(tmp_path, gpus=2)

    def check(env):
        return assay("check", "--keep", "kept", env=env | {"ASSAY_NODE_NAME": "n01"}).returncode

    folder = tmp_path / "kept" / "n01"
    folder.mkdir(parents=True)
    foreign = folder / "assay-check-20200101T000000.000Z-other-a-a.jsonl.gz.md"
    foreign.write_text("mine")
    node.xid(1, 79, age_s=900)
    assert check(node.env()) == 1
    node.kernel_log.append((600, f"GPU reset executed: {node.gpus[1]['pci']}"))
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(check, [node.env()] * 3)) == [0, 0, 0]
    assert len(list(folder.iterdir())) == 5 and foreign.read_text() == "mine"
    done = assay("history", "kept")
    assert done.returncode == 1 and "history/returned" not in done.stdout  # no suite has cleared it
    node.xid(1, 79, age_s=300)
    assert check(node.env()) == 1
    done = assay("history", "kept", "--format=csv")
    assert "a fall from the bus, 2 times" in done.stdout and "replace it" in done.stdout


def test_a_folder_that_cannot_be_written_drains_nothing(assay, tmp_path):
    (tmp_path / "file").touch()
    env = make_node(tmp_path, gpus=1).env()
    done = assay("check", "--keep", "file", env=env)
    assert done.returncode == 3 and "cannot keep the check in file/" in done.stderr
    assert assay("check", "--keep", "file", "--exit-style=slurm", env=env).returncode == 0
