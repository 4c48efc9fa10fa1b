"""Suite files, the command line of run, bench and list, and the reference page."""

import json
import shlex

import pytest
from conftest import ROOT

SMALL = ["--backend", "host", "--size", "4M", "--patterns", "address"]
STEP = "{bench: MemTest, on: Host, options: {size: 4M, patterns: [address]}}"


def header(folder):
    return json.loads((folder / "results.jsonl").read_text().splitlines()[0])


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("steps:\n  - hbm\n  - hmb\n", 3, "no benchmark 'hmb'"),
        ("steps:\n  - bench: hbm\n    option: {}\n", 3, "option"),
        ("steps:\n  - bench: hbm\n    options:\n      sise: 1G\n", 4, "no option 'sise'"),
        ("steps:\n  - bench: hbm\n    options:\n      size: big\n", 4, "expected a size"),
        ("steps:\n  - bench: hbm\n    options: {size: {a: 1}}\n", 3, "expected a value"),
        ("steps:\n  - bench: hbm\n    options: [size]\n", 3, "expected options"),
        ("steps:\n  - {bench: hbm, on: moon}\n", 2, "expected 'host'"),
        ("steps:\n  - {options: {}}\n", 2, "needs 'bench'"),
        ("name: x\nsteps: hbm\n", 2, "expected 'steps'"),
        ("name: [x]\nsteps: [hbm]\n", 1, "expected text"),
        ("name: x\nextends: quik\n", 2, "no suite 'quik'"),
        ("extends: ./mine.yaml\n", 1, "circle"),
    ],
)
def test_a_mistake_in_a_suite_is_located(assay, tmp_path, text, line, message):
    (tmp_path / "mine.yaml").write_text(text)
    done = assay("run", "mine.yaml")
    assert done.returncode == 2
    assert f"mine.yaml:{line}: " in done.stderr and message in done.stderr, done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.yaml"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("run hbm", "'assay bench hbm' runs that"),
        ("run absent.yaml", "absent.yaml"),
        ("run quick full", "one suite at a time"),
        ("run quick --only hmb", "--only: no benchmark 'hmb'"),
        ("run quick --only cpu-memory", "has no step cpu-memory"),
        ("run quick --skip hbm,hmb", "--skip: no benchmark 'hmb'"),
        ("run quick --only hbm --skip hbm", "leave nothing"),
        ("run quick --set hbm=1", "expected BENCH.OPTION=VALUE"),
        ("run quick --set hbm.size=big", "expected a size"),
        ("run quick --set", "needs a value"),
        ("run --backend metal", "expected auto, cuda, hip or host"),
        ("run --lib-dir nowhere", "not a folder"),
        ("run host --devices 99", "no numa99"),
        ("run host -o /dev/null/out", "cannot store results"),
        ("bench hmb", "no benchmark 'hmb'"),
        ("bench hbm 4G", "expected an option"),
        ("list hbm", "assay bench hbm --help"),
        ("worker", "not by hand"),
    ],
)
def test_bad_usage_is_refused_and_leaves_nothing(assay, tmp_path, args, message):
    done = assay(*args.split())
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("variable", ["ASSAY_BACKEND", "ASSAY_DEVICES", "ASSAY_HOST_DEVICES"])
def test_a_bad_variable_is_refused_by_name(assay, variable):
    done = assay("bench", "cpu-memory", env={variable: "x"})
    assert (done.returncode, variable in done.stderr) == (2, True), done.stderr


def test_a_suite_extends_a_file_beside_it_and_runs_into_a_named_folder(assay, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/base.yaml").write_text(f"steps: [{STEP}]\n")
    mine = f"\ufeffname: mine\r\nextends: base.yaml\r\nsteps:\r\n\r\n- {STEP}\r\n"
    (tmp_path / "site/mine.yaml").write_text(mine)
    assert assay("run", "site/mine.yaml", "--devices", "0").returncode == 0
    (folder,) = tmp_path.glob("assay-*")
    options = {"size": "4M", "patterns": "address"}
    entry = {"bench": "memtest", "part": "numa0", "options": options}
    assert header(folder)["plan"] == [{**entry, "selection": {"patterns": ["address"]}}] * 2
    assert header(folder)["suite"] == "mine"


def test_bench_stores_nothing_unless_asked_and_its_repeat_command_repeats_it(assay, tmp_path):
    assert assay("bench", "memtest", *SMALL).returncode == 0
    assert not list(tmp_path.iterdir())
    done = assay("bench", "memtest", *SMALL, "--devices", "0", "-o", "a/b", "--format", "jsonl")
    records = map(json.loads, done.stdout.splitlines())
    (repeat,) = (record["repeat"] for record in records if record["type"] == "outcome")
    assert assay(*shlex.split(repeat)[1:], "-o", "again").returncode == 0
    assert header(tmp_path / "again")["plan"] == header(tmp_path / "a/b")["plan"]


@pytest.mark.parametrize(
    ("args", "suite", "host_only", "status"),
    [([], "host", True, 0), (["--expect-gpus", "1"], "standard", False, 1)],
)
def test_the_suite_of_a_machine_without_gpus(assay, tmp_path, args, suite, host_only, status):
    if "gpu0" in assay("info").stdout:
        pytest.skip("this machine has a GPU")
    done = assay("run", "-o", "out", "--only", "memtest", "--set", "memtest.size=4M", *args)
    stored = header(tmp_path / "out")
    assert (stored["suite"], stored["host_only"], done.returncode) == (suite, host_only, status)


def test_no_benchmark_option_hides_a_common_one(assay):
    listed = json.loads(assay("list", "--format", "json").stdout)
    suites = {suite["name"] for suite in listed["suites"]}
    assert suites == {"quick", "standard", "full", "host", "sdc"}
    for bench in listed["benchmarks"]:
        lines = assay("bench", bench["name"], "--help").stdout.splitlines()
        names = [line[6:].split()[0] for line in lines if line[6:8] == "--"]
        assert len(names) == len(set(names)) > len(bench["options"]), bench["name"]


def test_the_reference_page_is_current(assay):
    page = (ROOT / "docs/benchmarks.md").read_text()
    assert page == assay("list", "--format", "md").stdout, (
        "run: build/assay list --format md > docs/benchmarks.md"
    )
