"""What runs where, and in which order."""

import json
import random

import pytest
from scripted.rig import Rig, step


@pytest.fixture
def rig(build, tmp_path):
    return Rig(build, tmp_path)


def test_a_good_run_stores_everything_and_prints_only_the_report(rig):
    done = rig.run([step("probe", "print")], env={"MY_TOKEN": "hunter2", "SLURM_JOB_ID": "7"})
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "PASS")
    assert "a library talks" in done.stderr and "\033" not in done.stderr
    rig.check_whole()
    assert "PASS" in (rig.folder / "out/report.md").read_text()
    (header,) = rig.records("run")
    assert header["environment"]["SLURM_JOB_ID"] == "7"
    assert "hunter2" not in rig.results.read_text()
    assert (header["backend"], header["host_only"], "partial" in header) == ("cuda", False, False)


def test_each_gpu_keeps_one_worker_that_sees_it_alone(rig):
    rig.run([step("probe-passive"), step("probe"), step("probe-fresh")])
    for number in (0, 1):
        seen = {(r["pid"], r["visible"], r["device"]) for r in rig.starts(part=f"gpu{number}")}
        assert [entry[1:] for entry in seen] == [(f"GPU-{number}", True)]


def test_a_fresh_process_is_made_only_where_libraries_were_loaded(rig):
    rig.run([step("probe", "gpu0:load-within,gpu1:load"), step("probe-fresh")])
    workers = [len({r["pid"] for r in rig.starts(part=part)}) for part in ("gpu0", "gpu1")]
    assert workers == [1, 2]


def test_the_watcher_spans_the_run(rig):
    rig.run([step("probe")])
    traces = [(r["bench"], r["at"]) for r in rig.records("trace")]
    assert (traces[0], traces[-1]) == (("telemetry", "start"), ("telemetry", "end"))
    assert rig.outcomes("telemetry") == {"host": "ok"}
    assert len({r["supervisor"] for r in rig.starts()}) == 1


def test_an_xid_is_ours_only_if_a_worker_raised_it(rig):
    rig.run([step("probe", "xid")], gpus=1)
    assert [r["detail"].get("ours", False) for r in rig.records("event")] == [True, False]


def test_a_barrier_waits_for_all_but_those_that_ended(rig):
    rig.run([step("probe", "gpu0:dawdle,gpu2:crash,gpu3:lack,barrier")], gpus=4)
    passed = [r["at"] for r in rig.records("trace") if r["at"] in ("before", "after")]
    assert passed == ["before", "before", "after", "after"]


def test_alone_then_together(rig):
    rig.run([step("probe-both", "barrier")])
    traces = [r for r in rig.records("trace", bench="probe-both") if r["at"] in ("start", "end")]
    assert [(r["part"], r["at"], r["together"]) for r in traces[:4]] == [
        (part, at, False) for part in ("gpu0", "gpu1") for at in ("start", "end")
    ]
    assert [r["together"] for r in traces[4:]] == [True] * 4
    assert len(rig.records("outcome", bench="probe-both")) == 2


def test_one_gpu_has_no_round_together_and_no_peers(rig):
    assert rig.run([step("probe-both"), step("probe-node")], gpus=1).returncode == 0
    assert len(rig.starts(bench="probe-both")) == 1
    (left_out,) = rig.records("run")[0]["not_planned"]
    assert left_out == {"bench": "probe-node", "reason": "only one GPU"}


def test_a_benchmark_asked_for_by_name_is_not_quietly_left_out(rig):
    assert rig.run([step("probe-node")], "--only", "probe-node", gpus=1).returncode == 3
    assert rig.reason("probe-node", "host") == "only one GPU"


def test_a_node_job_replaces_the_workers_and_gets_the_devices_as_listed(rig):
    rig.run([step("probe"), step("probe-node"), step("probe-alone")], "--devices", "2,0,2", gpus=3)
    (node,) = rig.starts(bench="probe-node")
    assert (node["chosen"], node["device"]) == (["gpu2", "gpu0", "gpu2"], False)
    assert [r["part"] for r in rig.starts(bench="probe-alone")] == ["gpu2", "gpu0"]
    assert len({r["pid"] for r in rig.starts(part="gpu2")}) == 2
    assert rig.records("run")[0]["partial"] == {"devices": "2,0,2"}


@pytest.mark.parametrize(("act", "status"), [("slow", 1), ("slow-once", 0)])
def test_only_the_part_that_missed_is_read_again(rig, act, status):
    assert rig.run([step("probe", f"gpu1:{act}"), step("probe-fresh")]).returncode == status
    assert [r["part"] for r in rig.records("metric", attempt=2)] == ["gpu1"]
    (again,) = rig.records("outcome", attempt=2)
    assert again["step"] == rig.records("outcome", bench="probe", part="gpu1")[0]["step"]
    assert again["repeat"] == f"assay bench probe --do gpu1:{act} --devices 1 --limits limits.yaml"


@pytest.mark.parametrize(
    ("bench", "act", "again"),
    [
        ("probe-alone", "slow", []),
        ("probe-both", "slow-once", ["gpu1 speed"]),
        ("probe-both", "slow-together", ["gpu0 together", "gpu1 speed", "gpu1 together"]),
    ],
)
def test_a_second_reading_is_taken_as_the_first_was(rig, bench, act, again):
    rig.run([step(bench, f"gpu1:{act}")])
    assert sorted(f"{r['part']} {r['name']}" for r in rig.records("metric", attempt=2)) == again


def test_wrong_data_is_narrowed_down_on_that_part(rig):
    assert rig.run([step("probe", "gpu1:wrong")]).returncode == 1
    (narrowed,) = rig.records("outcome", bench="probe-alone")
    assert (narrowed["part"], narrowed.get("step", 0)) == ("gpu1", 0)


STATES = [{"busy": "pid 9"}, {"unusable": "MIG"}, {"hidden": "masked"}, {"missing": "lost"}, {}]


def test_gpus_that_may_not_be_used(rig):
    rig.run([step("probe-passive"), step("probe"), step("probe-node")], gpus=STATES)
    looked = {r["part"]: r["device"] for r in rig.starts(bench="probe-passive")}
    assert looked == {"gpu0": False, "gpu1": False, "gpu4": True}
    assert rig.outcomes("probe") == {"gpu0": "skipped", "gpu1": "skipped", "gpu4": "ok"}
    assert "pid 9" in rig.reason("probe", "gpu0") and rig.reason("probe", "gpu1") == "MIG"
    assert rig.reason("probe-node", "host").startswith("gpu0: busy")
    assert rig.records("run")[0]["partial"] == {"devices": "0,1,4"}


def test_force_uses_a_busy_gpu_but_no_unusable_one(rig):
    rig.run([step("probe")], "--force", gpus=STATES)
    assert rig.outcomes("probe") == {"gpu0": "ok", "gpu1": "skipped", "gpu4": "ok"}


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ("2", "gpu2 is hidden"),
        ("3-999", "no gpu5"),
        ("0,", "expected"),
        ("1-0", "expected"),
    ],
)
def test_a_bad_device_is_refused_before_there_is_a_folder(rig, devices, message):
    done = rig.run([step("probe")], gpus=STATES, env={"ASSAY_DEVICES": devices})
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (rig.folder / "out").exists()


def test_a_gpu_step_never_falls_back_to_the_host(rig):
    assert rig.run([step("probe"), step("probe-host")], gpus=0).returncode == 3
    assert rig.reason("probe", "host").startswith("no GPU was found")
    assert rig.outcomes("probe-host") == {"numa0": "ok", "numa1": "ok"}
    assert not rig.records("run")[0]["host_only"]


def test_the_host_back_end_is_used_when_asked_for(rig):
    done = rig.run([step("probe")], "--devices", "1", gpus=0, env={"ASSAY_BACKEND": "host"})
    assert (done.returncode, rig.records("run")[0]["host_only"]) == (0, True)
    (outcome,) = rig.records("outcome")
    assert outcome["repeat"].startswith("assay bench probe --backend host --devices 1")


def test_host_steps_beside_gpus_use_the_whole_host(rig):
    rig.run([step("probe"), step("probe-alone", on="host")], "--devices", "1")
    assert rig.outcomes("probe") == {"gpu1": "ok"}
    assert [r["chosen"] for r in rig.starts(bench="probe-alone")] == [["numa0", "numa1"]] * 2


def test_settings_and_narrowing(rig):
    steps = [step("probe"), step("probe-alone"), step("probe-fresh")]
    settings = ["--set", "probe.do=print,it's,probe-alone.do=x", "--set=probe-alone.do=gpu0:lack"]
    rig.run(steps, *settings, "--skip", "probe-fresh", "--skip=hbm", gpus=1)
    header = rig.records("run")[0]
    acts = [entry["options"].get("do") for entry in header["plan"]]
    assert acts == ["print,it's", "gpu0:lack", None]
    assert header["partial"]["skip"] == "probe-fresh,hbm"
    assert "--do 'print,it'\\''s' " in rig.records("outcome", bench="probe")[0]["repeat"]


@pytest.mark.parametrize("seed", range(8))
def test_any_schedule_closes_every_entry_and_fails_only_for_a_fault(rig, seed):
    chance = random.Random(seed)
    benches = ["probe", "probe-alone", "probe-both", "probe-fresh"]
    acts = ["barrier", "load", "lack", "progress", "killed", "crash", "fault", "wrong"]
    struck = [(f"gpu{chance.randrange(3)}", chance.choice(acts)) for _ in range(3)]
    steps = [step(chance.choice(benches), f"{part}:{act},barrier") for part, act in struck]
    done = rig.run(steps, gpus=3)
    rig.check_whole()
    findings = json.loads(done.stdout)["nodes"][0]["findings"]
    failed = {finding["part"] for finding in findings if finding["status"] == "FAIL"}
    assert failed == {part for part, act in struck if act in ("crash", "fault", "wrong")}
