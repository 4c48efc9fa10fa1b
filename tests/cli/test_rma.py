"""`assay rma`: what the archive holds, and what it must not."""

import json
import os
import re
import shutil
import tarfile

import pytest
from cluster_runs import BRIEF, records, write_suite
from conftest import need
from standin.node import make_node, write
from weeks import add_xid, put_card, scale, week_run
from weeks import write as write_runs

SECRET = "planted-7f3a9c"
# As NVIDIA's does, it adds the ending, and appends one member after another.
SCRIPT = """#!/bin/sh
[ "$1" = --output-file ] || exit 2
env | gzip -c >> "$2.gz"
echo "imex: lost 127.0.0.2 and BRAVO7.example.com" | gzip -c >> "$2.gz"
"""


def unpack(path):
    with tarfile.open(path) as archive:
        assert all(m.uname == "" and not m.name.startswith("/") for m in archive)
        return {
            m.name.split("/")[1]: archive.extractfile(m).read().decode()
            for m in archive
            if m.isfile()
        }


def install(tmp_path, text=SCRIPT, name="nvidia-bug-report.sh"):
    """Gives an environment with the script and a secret, and with a folder for temporary files."""
    write(tmp_path / "bin", {name: text})
    (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "scratch").mkdir(exist_ok=True)
    path = f"{tmp_path}/bin:/{SECRET}:{os.environ['PATH']}"
    return {"PATH": path, "API_TOKEN": SECRET, "TMPDIR": tmp_path / "scratch"}


def test_from_a_clusters_folder_it_holds_no_secret_and_no_other_node(assay, build, tmp_path):
    need(shutil.which("pdsh"), "pdsh")
    nodes = [make_node(tmp_path / f"{i}", gpus=2, number=i) for i in range(2)]
    nodes[0].gpus[1]["inforom"] = "G520.0200.00.05"
    nodes[0].xid(1, 79)
    envs = [node.env() for node in nodes]
    script = "case $3 in\n"
    for i, env in enumerate(envs):
        write(nodes[i].root / "sys/class/dmi/id", {"product_serial": f"CHASSIS-{i + 71}"})
        script += f"127.0.0.{i + 1}) export {' '.join(f'{k}={v}' for k, v in env.items())};;\n"
    launcher = tmp_path / "launch.sh"
    launcher.write_text(f'#!/bin/sh\n{script}esac\nexec pdsh -R exec "$@"\n')
    launcher.chmod(0o755)
    suite = write_suite(tmp_path, {"bench": "health", "options": {"passive": True}})
    planted = install(tmp_path) | {"SLURM_JOB_ID": SECRET, "NCCL_TOKEN": SECRET}
    args = [suite, "--hosts=127.0.0.1,127.0.0.2", "--launcher=pdsh", "--launch-with", launcher]
    args += ["--program", build / "tests" / "assay-faulty", *BRIEF, "-o", SECRET]
    done = assay("cluster", *args, env=planted)
    assert done.returncode == 1, done.stderr
    assert any(SECRET in json.dumps(header) for header in records(tmp_path / SECRET, "run"))

    done = assay("rma", SECRET, "--part", nodes[0].gpus[1]["serial"], env=planted | envs[0])
    assert done.returncode == 0, done.stderr
    files = unpack(tmp_path / done.stdout.strip())
    reports = {f"{name}.{form}" for name in ("report", "history") for form in ("md", "html")}
    assert set(files) == reports | {
        "README.txt",
        "records.jsonl",
        "kernel.log",
        "nvidia-bug-report.log",
    }
    for name in ("README.txt", "report.md"):
        assert "CHASSIS-71" in files[name] and "G520.0200.00.05" in files[name]
    assert "Xid 79" in files["report.md"] and files["kernel.log"].count("): 79, pid=4242") == 1
    assert (
        "PATH=" in files["nvidia-bug-report.log"]
        and "lost other-1" in files["nvidia-bug-report.log"]
    )
    assert {json.loads(line).get("part") for line in files["records.jsonl"].splitlines()} == {
        None,
        "host",
        "gpu1",
    }
    others = [gpu[key] for gpu in nodes[1].gpus for key in ("uuid", "serial")]
    for word in (
        SECRET,
        "127.0.0.2",
        "CHASSIS-72",
        "ASSAY_HOST_ROOT=",
        str(nodes[0].root),
        *others,
    ):
        assert [name for name, text in files.items() if word in text] == [], word
    assert not list((tmp_path / "scratch").iterdir())


@pytest.fixture
def moved(tmp_path):
    """A card that failed in bravo7, and then in alpha3, where this machine has it as gpu1."""
    here = make_node(tmp_path, gpus=2)
    card = here.gpus[1]
    before = [week_run("bravo7.example.com", week, gpus=2) for week in range(3)]
    after = [week_run("alpha3", week, gpus=2) for week in range(3, 6)]
    for run in before + after:
        put_card(run, int(run in after), card)
        run.parts[int(run in after)] |= {"pci_id": "10de:2330"}
        run.header |= {"environment": {"X": SECRET}, "command": ["assay", SECRET]}
    after[-1].parts[1]["pci"] = card["pci"]
    add_xid(before[2], "gpu0", 48)
    add_xid(after[2], "gpu1", 48)
    scale(before[2], "hbm", 0.5, {"gpu0"})
    after[2].others.append(
        {"type": "event", "kind": "fault", "part": "gpu1", "peer": "bravo7", "bench": "collective"}
        | {"message": "slow towards Bravo7 at 10.1.2.3:4791 and fe80::a088:c203:12:3456"}
        | {"detail": {"repeat": "assay cluster --hosts alpha3,bravo[6-8]"}}
    )
    write_runs(tmp_path / "runs.jsonl", before + after)
    return here, before


def test_a_moved_card_brings_its_past_without_the_other_node(assay, tmp_path, moved):
    here, before = moved
    done = assay(
        "rma",
        "runs.jsonl",
        "--part=alpha3:gpu1",
        "-o",
        "a:b.tgz",
        env=install(tmp_path) | here.env(),
    )
    assert done.returncode == 0, done.stderr
    files = unpack(tmp_path / "a:b.tgz")
    assert (
        "uncorrectable memory errors, 2 times" in files["history.md"]
        and "other-1" in files["history.md"]
    )
    assert (
        re.search("Verdict +FAIL", files["README.txt"])
        and len(files["kernel.log"].splitlines()) == 2
    )
    assert "slow towards other-1" in files["report.md"] and "nvidia-bug-report.log" in files
    for word in (SECRET, "bravo", "10.1.2.3", "fe80", before[0].parts[1]["serial"]):
        assert [name for name, text in files.items() if word in text.lower()] == [], word
    assert assay("rma", "runs.jsonl", "--part=alpha3:gpu1", "-o", "runs.jsonl").returncode == 2


@pytest.mark.parametrize(
    ("case", "status", "words"),
    [
        ("elsewhere", 0, "not in the machine"),
        ("replaced", 0, "not in the machine"),
        ("off the bus", 0, "wrote this"),
        ("hangs", 3, "did not end within"),
        ("fails", 3, "exited with status 1"),
    ],
)
def test_the_vendors_script(assay, tmp_path, moved, case, status, words):
    here, _ = moved
    if case in ("elsewhere", "replaced"):
        here.gpus[1] |= {"uuid": "GPU-another", "serial": "77"}
    here.gpus[1]["off_bus"] = case == "off the bus"
    script = {"hangs": "#!/bin/sh\nsleep 600", "fails": "#!/bin/sh\nexit 1"}.get(case, SCRIPT)
    env = install(tmp_path, script) | here.env()
    names = {"elsewhere": "alpha31", "off the bus": "Alpha3.example.com"}
    env["ASSAY_NODE_NAME"] = names.get(case, "alpha3")
    timeout = "--timeout=0.2s" if case == "hangs" else "--timeout=5m"
    done = assay("rma", "runs.jsonl", "--part=alpha3:gpu1", timeout, env=env)
    files = unpack(tmp_path / done.stdout.strip())
    assert done.returncode == status and words in files["README.txt"]
    assert ("nvidia-bug-report.log" in files) == (case == "off the bus")


def test_amds_script_prints_its_report(assay, tmp_path):
    run = week_run("alpha3", 0, gpus=1)
    run.parts[0]["pci_id"] = "1002:74a1"
    write_runs(tmp_path / "runs.jsonl", [run])
    env = install(tmp_path, "#!/bin/sh\necho ROCm; env", "rocm_techsupport.sh")
    done = assay("rma", "runs.jsonl", "--part=gpu0", env=env | {"ASSAY_NODE_NAME": "alpha3"})
    log = unpack(tmp_path / done.stdout.strip())["rocm_techsupport.log"]
    assert log.startswith("ROCm\n") and SECRET not in log
