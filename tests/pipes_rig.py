"""What the tests of `pipes` and `memtest` share, on the host and on real GPUs."""

from faulty import rig

# struct pipes_report, in kernels/pipes.h
REPORT_BYTES = 2064
UNIT_AT = 2048
PATH_AT = 2052
CYCLES_AT = 2056

VECTOR_PIPES = ["fp64", "fp32", "int32", "sfu", "shared"]
HOST_UNTIMED = "fp64_extremes fp32_extremes logic compare convert call local atomic".split()
GPU_UNTIMED = HOST_UNTIMED + "half uniform constant registers global warp barrier".split()
HOPPER_UNTIMED = [*GPU_UNTIMED, "matrix", "bulk", "cluster"]
PATTERNS = ["address", "walking-bit", "inversion", "random", "retention"]


class Run:
    """One `assay bench` under the fault wrapper, on a single device."""

    def __init__(self, build, folder, *args, faults=(), env=None):
        out = folder / f"run-{len(list(folder.glob('run-*')))}"
        args = ("bench", *args, "--format", "json", "-o", out)
        self.done = rig.run(build, folder, *args, faults=faults, env=env)
        self.status = self.done.returncode
        records = rig.records(out / "results.jsonl")
        self.records = records
        self.metrics = {r["name"]: r for r in records if r["type"] == "metric"}
        self.mismatches = [r for r in records if r.get("kind") == "mismatch"]
        self.outcomes = [r for r in records if r["type"] == "outcome"]

    def findings(self, status):
        return rig.findings(self.done, status)


def verified(metrics):
    """The pipes, of those that test only bits, that gave a figure."""
    return {name.removeprefix("verified.") for name in metrics if name.startswith("verified.")}


def flip_result(pipe, block, thread, **keys):
    """One wrong bit in what a thread of a block reports."""
    offset = block * REPORT_BYTES + 4 * thread
    return rig.fault("flip", f"pipes*/pipes_{pipe}", offset=offset, bit=5, **keys)


def flip_memory(offset, bit, size, sweep=1):
    """One wrong bit in the memory under test, after a sweep that counts from 1."""
    return rig.fault("flip", "memtest/*", offset=offset, bit=bit, bytes=size, call=sweep)
