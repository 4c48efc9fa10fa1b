"""Fixtures shared by every test of the command line."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    parser.addoption(
        "--part",
        choices=("sample", "rest"),
        help="the first case of each test that is neither rig nor heavy, or all other cases",
    )


def pytest_collection_modifyitems(config, items):
    if not (part := config.getoption("part")):
        return
    first = {}
    for item in items:
        if not item.get_closest_marker("rig") and not item.get_closest_marker("heavy"):
            first.setdefault((item.path, item.originalname), item)
    sample = set(first.values())
    items[:] = [item for item in items if (item in sample) == (part == "sample")]


def run_program(program, args, cwd, env=None, timeout=300, **options):
    """Runs a program to its end and fails the test on any report from a sanitizer. The timeout
    only ends a hang, and is far beyond what a busy machine needs."""
    done = subprocess.run(
        [program, *map(str, args)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    assert "Sanitizer" not in done.stderr and "runtime error:" not in done.stderr, done.stderr
    return done


def need(present, what):
    """Skips a test whose rig cannot be had here. In CI that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def build():
    """The build folder under test: ASSAY_BUILD, or build/."""
    return Path(os.environ.get("ASSAY_BUILD", ROOT / "build")).resolve()


@pytest.fixture
def assay(build, tmp_path):
    """Runs the product in the test's own folder."""
    return lambda *args, **options: run_program(build / "assay", args, tmp_path, **options)


@pytest.fixture(scope="session")
def samples():
    """Other tools' real files, which are kept beside the checkout and not in it."""
    folder = ROOT.parent / "shared" / "samples"
    need(folder.is_dir(), "the folder of outside samples beside the checkout")
    return folder
