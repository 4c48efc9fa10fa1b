"""Every kind of file that users type: however it was saved, and beyond the stated limits."""

import json
import resource

import pytest

TWO_HOSTS = {"ASSAY_BACKEND": "host", "ASSAY_HOST_DEVICES": 2}
RESULTS = '{"k/time": 1.0, "node": "a"}\n{"k/time": 1.5, "node": "b"}\n'
RULES = """superbench:
  rules:
    time:
      function: variance
      criteria: lambda x:x>0.05
      categories: Launch
      metrics: k/time
"""
CONFIG = """superbench:
  benchmarks:
    kernel-launch:
      enable: true
      modes: [{name: local}]
"""
DIAGNOSIS = "as sb result diagnosis -d results -r rules -b baseline --output-dir out"
PLAN = "cluster --launcher pdsh --dry-run --format json"
GEMM = "gemm 8x8x8 --backend host --format json"


def whole(done, folder):
    return done.stdout


def rounds(done, folder):
    return json.loads(done.stdout)["rounds"]


def rejected(done, folder):
    return (folder / "out/diagnosis_summary.jsonl").read_text()


def routes(done, folder):
    return [line.split("|")[-1] for line in done.stdout.splitlines() if "Transfer 0" in line]


def steps(done, folder):
    return json.loads(done.stdout.splitlines()[0])["plan"]


def names(done, folder):
    return [row["environment"] for row in json.loads(done.stdout)["shapes"][0]["rows"]]


# For each file: its text, a command that reads it, and what of the answer depends on the file.
FILES = {
    "limits": (
        "extends: default\nlimits:\n  - {metric: k/time, max: 1.25, source: site}\n",
        "judge results --limits limits",
        whole,
    ),
    "suite": (
        "name: mine\nsteps:\n  - {bench: memtest, options: {size: 1M, patterns: address}}\n",
        "run ./suite --devices 0 --format jsonl",
        steps,
    ),
    "shapes": ("M,N,K\n1,2,3\n4,5,6\n", "gemm ./shapes --dry-run --format json", whole),
    "environments": ("one:\ntwo:\n", f"{GEMM} --environments environments", names),
    "transfers": ("1 1 (C0->C0->G1)\n1 1 (G1 G0 C0)\n", "as TransferBench transfers 4k", routes),
    "hosts": ("n1 slots=8\nn2\nn3\n", f"{PLAN} --hostfile hosts", rounds),
    "pairs": ("0,3;1,2\n0,1\n", f"{PLAN} --hosts n[1-4] --pairs pairs", rounds),
    "topology": (
        "SwitchName=a Nodes=n[1,3]\nSwitchName=b Nodes=n[2,4]\nSwitchName=top Switches=a,b\n",
        f"{PLAN} --hosts n[1-4] --pattern topo-aware --topology topology",
        rounds,
    ),
    "config": (CONFIG, "as sb run -c config --dry-run", whole),
    "inventory": ("[all]\nn1\nn2\n", "as sb run -c config -f inventory --dry-run", whole),
    "rules": (RULES, f"{DIAGNOSIS} --output-file-format jsonl", rejected),
    "baseline": ('{\n"k/time": 1\n}\n', f"{DIAGNOSIS} --output-file-format jsonl", rejected),
    "results": (RESULTS, f"{DIAGNOSIS} --output-file-format jsonl", rejected),
}
YAML = ["limits", "suite", "environments", "config", "rules"]


@pytest.fixture
def read(assay, build, tmp_path):
    def cap():
        if "sanitize" not in build.parts:  # whose shadow memory is terabytes of addresses
            resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    def run(name, text, capped=False, command=None):
        for other, (clean, _, _) in FILES.items():
            (tmp_path / other).write_text(clean)
        (tmp_path / name).write_bytes(text.encode())
        words = (command or FILES[name][1]).split()
        return assay(*words, env=TWO_HOSTS, preexec_fn=cap if capped else None)

    return run


@pytest.fixture
def refused(read):
    def run(name, text, words, command=None):
        done = read(name, text, capped=True, command=command)
        status, said = (1, done.stdout) if name == "transfers" else (2, done.stderr)
        assert done.returncode == status and words in said, said[:500]

    return run


@pytest.mark.parametrize("name", FILES)
def test_a_bom_crlf_and_blank_lines_change_nothing(read, tmp_path, name):
    text, _, answer = FILES[name]
    clean = read(name, text)
    wanted = answer(clean, tmp_path)
    assert clean.returncode != 2 and wanted, clean.stderr
    saved = read(name, "\ufeff\r\n" + text.replace("\n", "\r\n\r\n"))
    assert (saved.returncode, answer(saved, tmp_path)) == (clean.returncode, wanted), saved.stderr


@pytest.mark.parametrize("name", [name for name in FILES if name != "results"])
def test_a_file_above_16_mib(refused, name):
    refused(name, FILES[name][0] + " " * (16 << 20), "16 MiB")


@pytest.mark.parametrize("name", [*YAML, "baseline", "results"])
def test_nesting_above_64(refused, name):
    refused(name, '{"node": "a", "a": ' + "[" * 100_000 + "]" * 100_000 + "}\n", "limit of 64")


@pytest.mark.parametrize("name", YAML)
def test_a_million_nodes_through_aliases(refused, name):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)]
    refused(name, "\n".join(["a0: &a0 x", *levels]), "million")


@pytest.mark.parametrize("name", YAML)
@pytest.mark.heavy
def test_a_million_nodes_written_out(refused, name):
    refused(name, "a: [" + "x," * 8_000_000 + "x]\n", "million")


@pytest.mark.parametrize("command", ["import", "judge", "report", "fleet", "baseline", None])
def test_a_line_above_64_mib(refused, command):
    line = '{"node": "' + "a" * (64 << 20) + '"}\n'
    refused("results", RESULTS + line, "64 MiB", command and f"{command} results")


@pytest.mark.parametrize("name", ["hosts", "inventory"])
@pytest.mark.parametrize("hosts", ["n[0-100000]", "a[1-99999]b[1-99999]c[1-99999]"])
def test_above_100_000_hosts(refused, name, hosts):
    refused(name, hosts + "\n", "100,000")


def test_above_100_000_ranks(assay):
    job = {"RANK": 0, "WORLD_SIZE": 100_001, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
    done = assay("as", "all_reduce_perf", env={**TWO_HOSTS, **job})
    assert done.returncode == 6 and "from 1 to 100000" in done.stderr, done.stderr
