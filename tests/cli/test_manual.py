"""The man page and completion, against --help."""

import re

import pytest


def test_every_command_and_option_of_the_help_is_in_the_page_and_is_completed(assay):
    page = assay("manual").stdout.replace("\\-", "-").replace("\\&", "")
    sections = dict(re.findall(r'\.SS "?((?:assay )?[\w-]+)(.*?)(?=\n\.S[SH] )', page, re.S))
    commands = re.findall(r"^  (\w+)  ", assay("--help").stdout, re.M)
    assert assay("complete", "").stdout.split() == commands and "run" in commands
    for words in [[name] for name in commands if name not in ("as", "bench")] + [["bench", "disk"]]:
        options = re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", assay(*words, "--help").stdout, re.M)
        text = sections[f"assay {words[0]}"] + sections.get(words[-1], "") * (len(words) - 1)
        assert sorted(re.findall(r"\\fB(--[\w-]+)\\fR", text)) == sorted(options) != []
        assert assay("complete", *words, "--").stdout.split() == [*options, "--help"]


def test_every_command_and_option_of_sb_is_completed(assay):
    assert (
        assay("complete", "as", "sb", "").stdout.split() == "run exec benchmark node result".split()
    )
    for command in ["run", "exec", "benchmark list", "node info", "result generate-baseline"]:
        words = ["as", "sb", *command.split()]
        options = re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", assay(*words, "--help").stdout, re.M)
        assert assay("complete", *words, "--").stdout.split() == [*options, "--help"] != ["--help"]


@pytest.mark.parametrize(
    "typed, offered",
    [
        ("bench cpu", "cpu-memory"),
        ("as gpu_", "gpu_burn"),
        ("as sb r", "run result"),
        ("as sb result s", "summary"),
        ("as sb run r", ""),
        ("as sb run --dry-run --host-l", "--host-list"),
        ("as sb result diagnosis --output-file-format j", "json jsonl"),
        ("as sb nothing --", "--help"),
        ("run --force q", "quick"),
        ("run -o q", ""),
        ("run --skip hbm,dis", "hbm,disk hbm,dist-inference"),
        ("bench disk --jobs seq_read,rand_r", "seq_read,rand_read"),
        ("bench disk --engine=a", "--engine=auto --engine=aio"),
        ("bench disk --engine = s", "sync"),
        ("bench disk --engine =", "auto io_uring aio sync"),
        ("bench nothing --s", ""),
        ("nothing --", ""),
    ],
)
def test_words_are_completed(assay, typed, offered):
    done = assay("complete", *typed.split())
    assert (done.stdout.split(), done.stderr) == (offered.split(), "")
