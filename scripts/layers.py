#!/usr/bin/env python3
"""Checks the shape of src/ that docs/architecture.md describes."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMMENT_OR_LITERAL = re.compile(r"""(?s)/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
ATTRIBUTE = re.compile(r"\b(?:PRINTF_LIKE\(\d+\)|__attribute__\(\(.*?\)\)+)\s*")
DEFINITION = re.compile(r"^(static )?(?:\w[\w *]*?)?\b(\w+)\([^;{]*\)\n\{", re.MULTILINE)
KNOW_NO_BENCHMARK = {"judge", "fleet", "trend", "report"}

Sources = dict[Path, str]


def code_of(text: str) -> str:
    return ATTRIBUTE.sub("", COMMENT_OR_LITERAL.sub(" ", text))


def upward_includes(sources: Sources) -> Iterator[str]:
    """A folder includes only from those below it in the manual's table."""
    table = (ROOT / "docs" / "architecture.md").read_text()
    order = re.findall(r"^\| `(?:src/)?(\w+)/`", table, re.MULTILINE)
    for path, text in sources.items():
        folder = path.parts[1]
        below = order[order.index(folder) :] if folder in order else []
        for used in re.findall(r'^#include "(\w+)/', text, re.MULTILINE):
            if used not in below:
                yield f"{path}: {folder}/ may not include from {used}/"


def repeated_structures(sources: Sources) -> Iterator[str]:
    headers = defaultdict(list)
    for path, text in sources.items():
        if path.suffix == ".h":
            for name in re.findall(r"\b(?:struct|union|enum) (\w+) \{", code_of(text)):
                headers[name].append(str(path))
    for name, paths in headers.items():
        if len(paths) > 1:
            yield f"{' and '.join(paths)} each define the type {name}"


def named_benchmarks(sources: Sources) -> Iterator[str]:
    """A message may mention a benchmark, but no literal may be its name or one of its metrics'."""
    names = re.findall(r"^([\w-]+):", (ROOT / "data" / "benchmarks.yaml").read_text(), re.MULTILINE)
    for path, text in sources.items():
        for found in (
            COMMENT_OR_LITERAL.finditer(text) if path.parts[1] in KNOW_NO_BENCHMARK else []
        ):
            word = found[0].strip('"').split("/")[0].rstrip("-*")
            before = text[: found.start()].split("\n") if word in names else []
            # Parts have a field of that name too.
            if before and (word != "model" or "bench" in before[-1]):
                yield f"{path}:{len(before)}: {found[0]} belongs in data/benchmarks.yaml"


def calls_between(sources: Sources) -> dict[Path, dict[Path, str]]:
    """For each .c file, the others whose functions it names, with one such function."""
    code = {path: code_of(text) for path, text in sources.items() if path.suffix == ".c"}
    home, private = {}, defaultdict(set)
    for path, text in code.items():
        for static, name in DEFINITION.findall(text):
            if static:
                private[path].add(name)
            else:
                home[name] = path
    calls = {}
    for path, text in code.items():
        named = set(re.findall(r"(?<![\w.])(?<!->)(?<!struct )(?<!enum )\w+", text)) - private[path]
        calls[path] = {home[n]: n for n in sorted(named & home.keys()) if home[n] != path}
    return calls


def circles(sources: Sources) -> Iterator[str]:
    """The shortest circle through each file, unless an earlier one had that file."""
    calls, told = calls_between(sources), set()
    for start in calls:
        routes, met = [[start]], {start}
        for route in routes if start not in told else []:
            if start in calls[route[-1]]:
                told.update(route)
                steps = zip(route, [*route[1:], start], strict=True)
                yield "a circle: " + ", ".join(f"{a} calls {calls[a][b]}" for a, b in steps)
                break
            routes += [[*route, other] for other in calls[route[-1]] if other not in met]
            met.update(calls[route[-1]])


def main() -> int:
    paths = sorted((ROOT / "src").glob("*/**/*.[ch]"))
    sources = {path.relative_to(ROOT): path.read_text() for path in paths}
    checks = [upward_includes, named_benchmarks, repeated_structures, circles]
    mistakes = [mistake for check in checks for mistake in check(sources)]
    print(*mistakes, sep="\n", end="\n" if mistakes else "", file=sys.stderr)
    return int(bool(mistakes))


if __name__ == "__main__":
    sys.exit(main())
