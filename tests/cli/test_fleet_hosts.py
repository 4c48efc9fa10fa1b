"""`fleet --hosts`: the hosts that sent nothing, the lists, and the lines that would drain."""

import json
import shlex

import pytest
from cluster_runs import findings, host_lists
from stored_run import StoredRun


def store(folder, names, corrupt=()):
    (folder / "runs").mkdir()
    for name in names:
        run = StoredRun(name, gpus=1)
        if name in corrupt:
            run.others.append(
                {"type": "event", "kind": "mismatch", "bench": "hbm", "part": "gpu0"}
                | {"message": "it's $(wrong)"}
            )
        run.write(folder / "runs" / f"{name}.jsonl")


SIX = [f"n0{i}" for i in range(1, 7)]


def test_a_host_that_sent_nothing_is_incomplete_and_undecided(assay, tmp_path):
    store(tmp_path, SIX)
    assert assay("fleet", "runs", "--hosts", "n[01-06]").returncode == 0
    for _ in range(2):  # The lists of the first call are not taken for logs.
        done = assay(
            "fleet", "runs", "--hosts=n[01-04]", "--hosts=n[05-07]", "--lists=runs", "--format=json"
        )
        assert done.returncode == 3
        assert {f for f in findings(done) if f[1] != "WARN"} == {
            ("n07", "INCOMPLETE", "fleet/no-results", "host", None)
        }
        assert host_lists(tmp_path / "runs") == (SIX, [], ["n07"])


def test_a_folder_that_came_back_empty_is_a_host_that_sent_nothing(assay, tmp_path):
    store(tmp_path, SIX)
    (tmp_path / "runs/n07").mkdir()
    (tmp_path / "out.md").write_text("an earlier report")
    done = assay("fleet", "runs", "--hosts=n[01-07]", "--lists=.", "-o", "out.md")
    assert done.returncode == 3 and host_lists(tmp_path) == (SIX, [], ["n07"])
    for args in (["runs"], ["runs/n07", "--hosts=n07"]):
        done = assay("fleet", *args)
        assert done.returncode == 2 and "n07: the folder holds no results" in done.stderr


@pytest.mark.parametrize("form", ["table", "md", "html", "csv", "junit", "prometheus"])
def test_every_format_names_it(assay, tmp_path, form):
    store(tmp_path, SIX)
    done = assay("fleet", "runs", "--hosts", "n[01-06],silent", "--format", form)
    assert done.returncode == 3 and "silent" in done.stdout


def test_a_bad_host_gets_a_line_under_the_name_that_the_list_gave_it(assay, tmp_path):
    names = ["n01.example.com", "N02", "n03", "n04", "n05", "n06", "n06.example.com", "stray"]
    store(tmp_path, names, corrupt={"n01.example.com", "n06.example.com"})
    (tmp_path / "hosts").write_bytes(
        b"\xef\xbb\xbfn01\r\nn02\r\n\r\nn03.example.com\r\nn[04-06]\r\n"
    )
    done = assay("fleet", "runs", "--hostfile", "hosts", "--lists", "new/lists")
    assert done.returncode == 1
    good = ["n02", "n03.example.com", "n04", "n05"]
    assert host_lists(tmp_path / "new/lists") == (good, ["n01", "n06"], [])
    assert "in no list: stray" in done.stdout
    words = shlex.split(done.stdout.splitlines()[-2])
    assert words[:4] == ["scontrol", "update", "NodeName=n01", "State=DRAIN"]
    assert len(words) == 5 and "it's $(wrong)" in words[4]
    done = assay("fleet", "runs", "--hostfile=hosts", "--scheduler=kubernetes", "--format=json")
    lines = ["kubectl cordon n01", "kubectl cordon n06"]
    assert json.loads(done.stdout)["hosts"]["drain"] == lines == done.stderr.splitlines()[-2:]


@pytest.mark.parametrize(
    ("sent", "listed", "undecided"),
    [("a.one", "a.two", "a.two"), ("10.0.0.1", "10.0.0.1,10.0.0.2", "10.0.0.2")],
)
def test_one_host_does_not_speak_for_another(assay, tmp_path, sent, listed, undecided):
    store(tmp_path, [*SIX, sent])
    done = assay("fleet", "runs", "--hosts", listed, "--format=json")
    assert done.returncode == 3 and json.loads(done.stdout)["hosts"]["undecided"] == [undecided]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--hosts=a"], "a may be a.one or a.two"),
        (["--hosts=b.one,b.two"], "b may be of b.one or of b.two"),
        (["--hosts=,"], "expected hosts"),
        (["--lists=."], "name the hosts too"),
        (["--hostfile=good-hosts.txt", "--lists=."], "will not be overwritten"),
        (["--hostfile=good-hosts.txt", "-o", "good-hosts.txt"], "will not be overwritten"),
    ],
)
def test_what_is_ambiguous_or_would_lose_the_list_is_refused(assay, tmp_path, options, words):
    store(tmp_path, ["a.one", "a.two", "b"])
    (tmp_path / "good-hosts.txt").write_text("c\n")
    done = assay("fleet", "runs", *options)
    assert done.returncode == 2 and words in done.stderr
    assert (tmp_path / "good-hosts.txt").read_text() == "c\n"
