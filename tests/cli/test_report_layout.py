"""Reports of eight GPUs, as they look on a terminal and on a page."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
from contextlib import suppress

import pytest
from healthy_nodes import load, of_type, write
from rigs.browser import browser  # noqa: F401


@pytest.fixture
def slow_port(tmp_path):
    records = load()
    for metric in of_type(records, "metric"):
        if (metric["name"], metric["part"]) in (("write_bw", "nic2"), ("bf16.sustained", "gpu3")):
            metric["value"] /= 4
    return write(records, tmp_path / "results.jsonl")


def on_terminal(columns, *command):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    shown = b""
    with subprocess.Popen(command, stdout=theirs, env={**os.environ, "NO_COLOR": "1"}) as process:
        os.close(theirs)
        with suppress(OSError):  # which is how a terminal ends
            while more := os.read(ours, 1 << 16):
                shown += more
    os.close(ours)
    assert process.returncode == 1
    return shown.decode()


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_a_terminal_is_filled_to_its_width_and_no_word_is_broken(build, slow_port, columns):
    text = on_terminal(columns, build / "assay", "judge", slow_port)
    widest = on_terminal(140, build / "assay", "judge", slow_port)
    assert columns - 10 < max(map(len, text.splitlines())) <= columns
    assert set(text.split()) <= set(widest.split())
    assert {"health/ecc.uncorrected", "gemm/bf16.sustained", "Limit", "Grade"} <= set(text.split())


@pytest.mark.parametrize("form", ["table", "md", "html"])
def test_an_adapter_has_its_own_name(assay, slow_port, form):
    text = assay("report", slow_port, "--format", form).stdout
    assert "rdma/write_bw on nic2 (mlx5_4)" in text and "nic7 (mlx5_14)" in text


def test_a_fleet_has_that_name_too(assay, slow_port):
    text = assay("fleet", slow_port, "--format", "html").stdout
    assert "n01 nic2 (mlx5_4)" in text and "<td>nic2 (mlx5_4)</td>" in text


def test_a_comparison_can_be_a_page(assay, slow_port, tmp_path):
    assay("compare", write(load(), tmp_path / "before"), slow_port, "-o", "page.html")
    assert "<h2><span>Regressions" in (tmp_path / "page.html").read_text()


@pytest.mark.rig
@pytest.mark.xdist_group("browser")
def test_no_open_table_is_cut_off_on_a_laptop(assay, browser, slow_port, tmp_path):  # noqa: F811
    assay("report", slow_port, "-o", "page.html")
    browser.open(tmp_path / "page.html", width=1280)
    cut = """[...document.querySelectorAll('section > .scroll')]
        .map(frame => frame.scrollWidth - frame.clientWidth)"""
    assert set(browser.value(cut)) == {0}
