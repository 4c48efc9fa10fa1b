#!/usr/bin/env python3
"""example.py RUN: makes examples/ and the README's picture from a real run's folder.

The serial numbers and UUIDs are replaced first. It needs build/assay, or ASSAY, and Chromium."""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
RESULTS = "results.jsonl.gz"


def without_identities(text: str) -> str:
    parts = [r for r in map(json.loads, text.splitlines()) if r["type"] == "part"]
    identities = {part[key] for part in parts for key in ("serial", "uuid") if part.get(key)}
    for number, identity in enumerate(sorted(identities)):
        blank = re.sub("[0-9a-f]", "0", identity)
        text = text.replace(identity, blank[: -len(str(number))] + str(number))
    # The folder that the run was stored in is no part of the example.
    return re.sub(r',"(-o|--output)","[^"]*"', "", text)


def report(*options: str) -> None:
    program = Path(os.environ.get("ASSAY", ROOT / "build/assay")).resolve()
    done = subprocess.run([program, "report", RESULTS, *options], cwd=EXAMPLES, check=False)
    if done.returncode not in (0, 1, 3):
        sys.exit(done.returncode)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    text = without_identities((Path(sys.argv[1]) / "results.jsonl").read_text())
    (EXAMPLES / RESULTS).write_bytes(gzip.compress(text.encode(), mtime=0))
    report("--brief", "-o", "certificate.md")
    report("-o", "report.md")
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder) / "certificate.html"
        report("--brief", "-o", str(page))
        flags = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1000,1150"]
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags += [f"--user-data-dir={folder}", f"--screenshot={ROOT}/docs/certificate.png"]
        subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)


if __name__ == "__main__":
    main()
