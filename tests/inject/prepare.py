"""Compiles the twins of a checkout's kernels. It needs the CUDA toolkit, and no GPU."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from inject import instrument, ptx

ARCH = "90a"

FAMILIES = ("gemm*.cu", "matrix.cu", "pipes*.cu")
KERNELS = re.compile(r"gemm_bulk_|gemm_hash$|matrix_fill$|pipes_")


def assemble(source):
    """The two forms of a stretch must round alike, so ptxas may fuse nothing by itself."""
    command = ["ptxas", f"-arch=sm_{ARCH}", "--fmad=false", "-o", source.with_suffix(".cubin")]
    done = subprocess.run([*command, source], capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(done.stderr)


def prepare(checkout, folder):
    def compile_family(source):
        command = ["nvcc", "-ptx", "-std=c++17", "-O3", f"-arch=compute_{ARCH}", f"-I{checkout}"]
        output = folder / f"{source.name}.ptx"
        subprocess.run([*command, "-o", output, source], check=True)
        return output.read_text()

    folder.mkdir(parents=True, exist_ok=True)
    sources = sorted(path for each in FAMILIES for path in (checkout / "kernels").glob(each))
    index, changed = {}, []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for module in map(ptx.read_module, pool.map(compile_family, sources)):
            for kernel in (k for k in ptx.kernels_of(module) if KERNELS.match(k.name)):
                sites = instrument.instrument(module, kernel)[1]
                index[kernel.name] = {
                    "sites": [asdict(site) for site in sites],
                    "other_opcodes": sorted({s.opcode for s in kernel.body if not s.is_site}),
                }
                for twin in {site.twin for site in sites}:
                    text = instrument.instrument(module, kernel, twin)[0]
                    path = folder / f"{kernel.name}.{twin}.ptx"
                    if not path.with_suffix(".cubin").exists() or path.read_text() != text:
                        path.with_suffix(".cubin").unlink(missing_ok=True)
                        path.write_text(text)
                        changed.append(path)
        list(pool.map(assemble, changed))
    (folder / "sites.json").write_text(json.dumps(index))


def read_sites(folder):
    index = json.loads((folder / "sites.json").read_text())
    return {
        name: [instrument.Site(**site) for site in each["sites"]] for name, each in index.items()
    }
