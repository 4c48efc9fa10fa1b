"""The kernels for each AMD architecture: their machine code, and their source run on the CPU."""

import collections
import os
import re
import shutil
import signal
import subprocess
import tarfile
import time

import pytest
from conftest import ROOT, need, run_program
from rocm.node import mi250x_node, mi300x_node
from rocm.rig import bench, check_gemm, check_pipes, metrics

MFMA = {
    "gfx90a": {
        "fp64_tensor": "f64_16x16x4f64",
        "fp16": "f32_16x16x16f16",
        "bf16": "f32_16x16x16bf16_1k",
        "int8": "i32_16x16x16i8",
    },
    "gfx942": {
        "fp64_tensor": "f64_16x16x4_f64",
        "tf32": "f32_16x16x8_xf32",
        "fp16": "f32_16x16x16_f16",
        "bf16": "f32_16x16x16_bf16",
        "fp8": "f32_16x16x32_fp8_fp8",
        "int8": "i32_16x16x32_i8",
    },
    "gfx950": {
        "fp64_tensor": "f64_16x16x4_f64",
        "fp16": "f32_16x16x32_f16",
        "bf16": "f32_16x16x32_bf16",
        "fp8": "f32_16x16x128_f8f6f4",
        "int8": "i32_16x16x64_i8",
    },
}
every_architecture = pytest.mark.parametrize("arch", MFMA)


def tool(name, option, image):
    need(shutil.which(f"{name}-22") and image.exists(), f"llvm-22, and {image.name}")
    return subprocess.run(
        [f"{name}-22", option, image], capture_output=True, text=True, check=True
    ).stdout


def instructions(build, family, arch):
    """Each kernel's lines of assembly."""
    text = tool("llvm-objdump", "-d", build / f"kernels/{family}.{arch}.co")
    parts = re.split(r"^[0-9a-f]{16} <(\w+)>:$", text, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def count(code, pattern):
    return collections.Counter(re.findall(rf"^\t({pattern})\b", code, flags=re.M))


@every_architecture
def test_no_kernel_spills_or_uses_scratch_memory(build, arch):
    images = sorted((build / "kernels").glob(f"*.{arch}.co"))
    need(images, f"kernels for {arch}")
    notes = "".join(tool("llvm-readelf", "--notes", image) for image in images)
    kernels = len(re.findall(r"\.symbol:", notes))
    assert kernels >= 60
    for key, value in [
        ("sgpr_spill_count", 0),
        ("vgpr_spill_count", 0),
        ("wavefront_size", 64),
    ]:
        assert re.findall(rf"\.{key}: +(\d+)", notes) == [str(value)] * kernels, key
    scratch = re.findall(r"\.private_segment_fixed_size: +(\d+).*?\.symbol: +(\w+)", notes, re.S)
    assert len(scratch) == kernels
    assert [name for size, name in scratch if size != "0"] == ["pipes_local"]  # which tests it


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
def test_kernels_have_only_hidden_arguments_that_rocm_5_knows(build, arch):
    images = sorted((build / "kernels").glob(f"*.{arch}.co"))
    need(images, f"kernels for {arch}")
    known = {"block_count", "global_offset", "grid_dims", "group_size", "none", "remainder"}
    for image in images:
        found = re.findall(r"hidden_(\w+?)(?:_[xyz])?\b", tool("llvm-readelf", "--notes", image))
        assert set(found) <= known, image.name


@every_architecture
def test_pipes_use_the_intended_instructions(build, arch):
    tensor = instructions(build, "pipes_tensor", arch)
    for pipe, instruction in MFMA[arch].items():
        # A round is 2 x 4 tiles, each 128 bytes deep.
        element_bytes = {"fp64_tensor": 8, "tf32": 4, "fp16": 2, "bf16": 2}.get(pipe, 1)
        depth = int(re.search(r"16x16x(\d+)", instruction)[1])
        expected = {f"v_mfma_{instruction}": 8 * 128 // element_bytes // depth}
        assert count(tensor[f"pipes_{pipe}"], r"v_mfma\w+") == expected
    plain = instructions(build, "pipes", arch)
    assert count(plain["pipes_fp32"], "v_pk_fma_f32").total() >= 16 * 8
    assert count(plain["pipes_fp64"], r"v_fmac?_f64\w*").total() >= 16 * 16
    assert len(count(plain["pipes_shared"], "ds_read_b128|ds_write_b128")) == 2
    assert len(count(plain["pipes_sfu"], r"v_(?:rcp|rsq|exp|log|sin|cos)_f32_e32")) == 6
    for code in [*plain.values(), *tensor.values()]:
        assert "HW_REG_HW_ID" in code and "s_memtime" in code
        assert ("HW_REG_XCC_ID" in code) == (arch != "gfx90a")


@every_architecture
def test_untimed_pipes_reach_their_units(build, arch):
    code = instructions(build, "pipes_thread", arch) | instructions(build, "pipes_block", arch)
    for pipe, patterns in {
        "fp64_extremes": ["v_div_fmas_f64"],
        "fp32_extremes": ["v_div_fmas_f32", r"v_sqrt_f32\w*"],
        "convert": [r"v_cvt_(?:pk_)?f16_f32\w*", r"v_cvt_i32_f32\w*"],
        "half": ["v_pk_fma_f16"],
        "call": ["s_swappc_b64"],
        "local": [r"(?:scratch|buffer|flat)_load_dword"],
        "uniform": ["s_mul_i32", "s_cselect_b32"],
        "constant": ["s_load_dword"],
        "atomic": [r"global_atomic_cmpswap\w*", r"ds_cmpst_rtn_b32"],
        "global": ["global_load_dwordx4"],
        "warp": ["ds_bpermute_b32"],
    }.items():
        assert all(count(code[f"pipes_{pipe}"], pattern) for pattern in patterns), pipe
    assert re.search(r"\bv24[3-9]\b", code["pipes_registers"])


@every_architecture
def test_memory_is_moved_sixteen_bytes_at_a_time(build, arch):
    stream = instructions(build, "stream", arch)
    arrays = {"read": (1, 0), "write": (0, 1), "copy": (1, 1), "triad": (2, 1)}
    for op, (loads, stores) in arrays.items():
        for suffix, pieces in (("", 1), ("_x2", 2), ("_x4", 4)):
            found = count(stream[f"stream_{op}{suffix}"], r"global_\w+_dwordx4")
            assert found["global_load_dwordx4"] == loads * pieces
            assert found["global_store_dwordx4"] == stores * pieces
    memtest = instructions(build, "memtest", arch)["memtest_check_write"]
    assert min(count(memtest, r"global_\w+_dwordx4").values()) >= 8
    transfer = instructions(build, "transfer", arch)
    for unroll in range(1, 9):
        code = transfer[f"transfer_move_4x{unroll}"]
        found = count(code, r"global_\w+_dwordx4")
        assert min(found["global_load_dwordx4"], found["global_store_dwordx4"]) >= unroll
        assert "flat_" not in code and code.count("s_memrealtime") == 2


@pytest.mark.parametrize("arch", ["gfx90a", "gfx950"])
def test_the_other_architectures_give_the_hosts_results(assay, tmp_path, arch):
    node = mi250x_node(tmp_path) if arch == "gfx90a" else mi300x_node(tmp_path, gpus=1)
    for gpu in node.gpus:
        gpu["arch"] = arch
    records = bench(assay, node, "hbm", "--size", "64K", "--devices", 0)
    assert len(metrics(records, "hbm")) == 4
    check_gemm(assay, node, "fp64 fp32 fp16 bf16 int8" + (" fp8 fp4" if arch == "gfx950" else ""))
    check_pipes(assay, node, " ".join(MFMA[arch]))


def test_memtest(assay, tmp_path):
    args = ("--size", "256K", "--retention", "1ms", "--devices", 0)
    assert metrics(bench(assay, mi250x_node(tmp_path), "memtest", *args), "memtest")


def test_real_runtimes_load_and_find_no_gpu(assay, tmp_path):
    """ROCM_LIB_DIRS names folders of real ROCm libraries, with colons between them."""
    folders = os.environ.get("ROCM_LIB_DIRS")
    if not folders or os.path.exists("/dev/kfd"):
        pytest.skip("needs ROCM_LIB_DIRS, and a machine without an AMD GPU")
    for folder in folders.split(":"):
        env = {"LD_LIBRARY_PATH": folder}
        done = assay("bench", "hbm", "--backend", "hip", env=env)
        assert done.returncode == 3 and "no AMD GPU" in done.stdout
        # With a card on the bus, the management library is loaded too.
        env["ASSAY_HOST_ROOT"] = mi300x_node(tmp_path, gpus=1).env()["ASSAY_HOST_ROOT"]
        said = assay("info", env=env).stdout
        assert "ROCm SMI: it does not start" in said, said


def test_products_in_every_type(assay, tmp_path):
    check_gemm(assay, mi300x_node(tmp_path, gpus=1), "fp64 fp32 tf32 fp16 bf16 fp8 int8")


def test_the_owners_script_goes_through_every_step(build, tmp_path):
    """On a GPU without kernels each step gets as far as its first, and the script must go on."""
    node = mi300x_node(tmp_path, gpus=2)
    for gpu in node.gpus:
        gpu |= {"arch": "gfx908", "room_bytes": 2_000_000_000}
    env = node.env() | {"ASSAY": build / "assay"}
    done = run_program(ROOT / "scripts/try-amd.sh", ["trial"], tmp_path, env=env, timeout=600)
    assert done.returncode == 1 and "send back trial.tar.gz" in done.stdout
    steps = dict(re.findall(r"^(\S+) +exit (\d+)", done.stdout, flags=re.M))
    fine = {name for name, status in steps.items() if status == "0"}
    assert fine == {"info", "check", "monitor", "topology"} and len(steps) == 20
    with tarfile.open(tmp_path / "trial.tar.gz") as archive:
        assert "trial/standard/results.jsonl" in archive.getnames()
        for name in steps.keys() - fine - {"dist-inference"}:  # the stand-in RCCL has one thread
            said = archive.extractfile(f"trial/{name}.txt").read().decode()
            assert "kernels for gfx908" in " ".join(said.split()), said


def test_the_owners_script_stops_at_ctrl_c_and_packs_what_it_has(tmp_path):
    program = tmp_path / "slow"
    program.write_text("#!/bin/sh\necho $$ >../pid.new && mv ../pid.new ../pid\nexec sleep 20\n")
    program.chmod(0o755)
    script = subprocess.Popen(
        [ROOT / "scripts/try-amd.sh", "trial"],
        cwd=tmp_path,
        env=os.environ | {"ASSAY": str(program)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (tmp_path / "pid").exists():
        assert script.poll() is None
        time.sleep(0.01)
    os.killpg(script.pid, signal.SIGINT)
    assert "send back trial.tar.gz" in script.communicate(timeout=10)[0]
    assert script.returncode == 130 and (tmp_path / "trial.tar.gz").exists()
    assert not os.path.exists(f"/proc/{int((tmp_path / 'pid').read_text())}")


def test_the_owners_script_takes_no_other_program_than_the_one_named(tmp_path):
    done = run_program(ROOT / "scripts/try-amd.sh", [], tmp_path, env={"ASSAY": "./absent"})
    assert done.returncode == 2 and "no program at ./absent" in done.stderr
