"""Stand-in nodes whose readings are those of real machines' `nvidia-smi -q -x`.

    capture = Capture("gb200")
    capture.set(2, "fabric/health/route_unhealthy", "True")
    node = capture.node(tmp_path)                        # a standin.node.Node, to edit further
    assay("check", env=node.env())
    run_standard(build, tmp_path, node)
    assay("judge", capture.write(tmp_path / "q.xml"))

This reader shares nothing with the product's, so that each checks the other.
"""

import re
from xml.etree import ElementTree

from conftest import ROOT, need
from faulty import rig
from standin.node import (
    LOST,
    RATES,
    SWITCHES,
    UNREADABLE,
    Node,
    c2c_links,
    healthy_gpu,
    rising,
    write,
)

# What a capture does not hold. The link rates are those that `nvidia-smi nvlink -s` prints. The
# copy rates, in GB/s, are what a healthy machine of the kind gives.
MACHINES = {
    "h100": {"arch": "sm_90", "units": 132, "links": (18, 26.562), "host": 55, "peer": 370},
    "b200": {"arch": "sm_100", "units": 148, "links": (18, 53.125), "host": 55, "peer": 770},
    "gb200": {"arch": "sm_100", "units": 152, "links": (18, 53.125), "host": 200, "peer": 770},
    "a100": {"arch": "sm_80", "units": 108, "links": (12, 25), "host": 26, "peer": 260},
    "l40s": {"arch": "sm_89", "units": 142, "links": (0, 0), "host": 13, "peer": 12},
    "h200": {"arch": "sm_90", "units": 132, "links": (0, 0), "host": 55, "peer": 370},
}
FILES = {name: f"qx-{name}.xml" for name in MACHINES} | {"h200": "h200-vm/nvidia-smi-q-x.xml"}

ANSWERS = {"N/A": None, "GPU is lost": LOST, "Unknown Error": UNREADABLE}
FLAGS = {"Enabled": 1, "Disabled": 0, "Yes": 1, "No": 0, "Active": 1, "Not Active": 0}
SCALES = {"MiB": 2**20, "us": 1e-6}
TEXTS = {
    "uuid": "uuid",
    "name": "product_name",
    "serial": "serial",
    "vbios": "vbios_version",
    "inforom": "inforom_version/img_version",
    "board": "board_part_number",
}
NUMBERS = {
    "slot": "platformInfo/module_id",
    "memory_bytes": "fb_memory_usage/total",
    "memory_used_bytes": "fb_memory_usage/used",
    "utilization": "utilization/gpu_util",
    "clock_mhz": "clocks/sm_clock",
    "memory_clock_mhz": "clocks/mem_clock",
    "power_w": "gpu_power_readings/instant_power_draw",
    "power_limit_w": "gpu_power_readings/current_power_limit",
    "default_power_limit_w": "gpu_power_readings/default_power_limit",
    "temperature_c": "temperature/gpu_temp",
    "memory_temperature_c": "temperature/memory_temp",
    "persistence": "persistence_mode",
    "mig": "mig_mode/current_mig",
    "ecc_enabled": "ecc_mode/current_ecc",
    "ecc_enabled_next": "ecc_mode/pending_ecc",
    "ecc_corrected": "ecc_errors/volatile/*_correctable",
    "ecc_uncorrected": "ecc_errors/volatile/*_uncorrectable*",
    "ecc_corrected_lifetime": "ecc_errors/aggregate/*_correctable",
    "ecc_uncorrected_lifetime": "ecc_errors/aggregate/*_uncorrectable*",
    "sram_corrected": "ecc_errors/aggregate/sram_correctable",
    "sram_uncorrected": "ecc_errors/aggregate/sram_uncorrectable*",
    "sram_threshold_exceeded": "ecc_errors/aggregate/sram_threshold_exceeded",
    "rows_corrected": "remapped_rows/remapped_row_corr",
    "rows_uncorrected": "remapped_rows/remapped_row_unc",
    "rows_pending": "remapped_rows/remapped_row_pending",
    "rows_failed": "remapped_rows/remapped_row_failure",
    "banks_without_spares": "remapped_rows/row_remapper_histogram/*_none",
    "retired_pages": "retired_pages/multiple_single_bit_retirement/retired_count",
    "retired_pages_double_bit": "retired_pages/double_bit_retirement/retired_count",
    "retirement_pending": "retired_pages/pending_retirement",
    "pcie_generation": "pci/pci_gpu_link_info/pcie_gen/current_link_gen",
    "pcie_max_generation": "pci/pci_gpu_link_info/pcie_gen/max_link_gen",
    "pcie_card_generation": "pci/pci_gpu_link_info/pcie_gen/max_device_link_gen",
    "pcie_width": "pci/pci_gpu_link_info/link_widths/current_link_width",
    "pcie_max_width": "pci/pci_gpu_link_info/link_widths/max_link_width",
    "pcie_replays": "pci/replay_counter",
    "max_clock_mhz": "max_clocks/sm_clock",
    "c2c": "c2c_mode",
    "clique": "fabric/cliqueId",
    "channel_repair_pending": "ecc_errors/channel_repair_pending",
    "tpc_repair_pending": "ecc_errors/tpc_repair_pending",
    "memory_unrepairable": "ecc_errors/unrepairable_memory",
    "temperature_margin_c": "temperature/gpu_temp_tlimit",
    "slowdown_tlimit_c": "temperature/gpu_temp_slow_tlimit_threshold",
    "power_cap_s": "clocks_event_reasons_counters/*_sw_power_cap",
    "thermal_s": "clocks_event_reasons_counters/*_sw_therm_slowdown",
    "hw_thermal_s": "clocks_event_reasons_counters/*_hw_therm_slowdown",
    "hw_power_brake_s": "clocks_event_reasons_counters/*_hw_power_brake",
}

# The numbers that nvml.h gives to what nvidia-smi prints in words.
REASONS = {
    "gpu_idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
RECOVERY_ACTIONS = ["None", "Reset", "Reboot", "Drain P2P", "Drain and Reset"]
FABRIC_STATES = ["N/A", "Not Started", "In Progress", "Completed"]
FABRIC_STATUSES = {"N/A": 0, "Success": 0, "Unknown Error": 999}
FABRIC_HEALTH = {  # the shift of each field, and its values from zero
    "partition_assigned": (12, ["N/A", "True", "False"]),
    "bandwidth": (0, ["N/A", "Degraded", "Full"]),
    "route_recovery_in_progress": (2, ["N/A", "True", "False"]),
    "route_unhealthy": (4, ["N/A", "True", "False"]),
    "access_timeout_recovery": (6, ["N/A", "True", "False"]),
    "incorrect_configuration": (
        8,
        [
            "N/A",
            "None",
            "Incorrect SystemGuid",
            "Incorrect Chassis Serial Number",
            "No Partition",
            "Insufficient Nvlink Resources",
            "Incompatible GPU Firmware",
            "Invalid Location",
        ],
    ),
}


def machine_file(name):
    path = ROOT.parent / "shared" / "machines" / name
    need(path.exists(), "the captures of real machines beside the checkout")
    return path


def number_of(text):
    if text in ANSWERS | FLAGS:
        return (ANSWERS | FLAGS)[text]
    digits, unit = re.fullmatch(r"(-?[\d.]+) ?(.*)", text).groups()
    value = float(digits) * SCALES.get(unit, 1)
    return int(value) if value.is_integer() else value


def reading(gpu, path):
    """The sum of what the path names, whose last step may have a *."""
    parent, _, leaf = path.rpartition("/")
    values = [
        number_of(element.text)
        for element in gpu.findall(f"./{parent}/*" if parent else "*")
        if re.fullmatch(leaf.replace("*", ".*"), element.tag)
    ]
    if all(isinstance(value, int | float) for value in values):
        return sum(values) if values else None
    return next(value for value in values if not isinstance(value, int | float))


def temperature_limits(gpu):
    """From Ada on nvidia-smi prints margins, but NVML still gives the limits themselves: 89 and 95
    on the H200 whose capture has a margin of 46 at 42 C, and slows down at a margin of -2."""
    slowdown = reading(gpu, "temperature/gpu_temp_slow_threshold")
    terms = [reading(gpu, f"temperature/gpu_temp{t}") for t in ("", "_tlimit", "_slow_tlimit_*")]
    if not slowdown and all(isinstance(term, int) for term in terms):
        slowdown = terms[0] + terms[1] - terms[2]
    memory = reading(gpu, "temperature/gpu_temp_max_mem_threshold")
    margin = reading(gpu, "temperature/gpu_temp_max_mem_tlimit_threshold")
    return {
        "slowdown_temperature_c": slowdown,
        "max_memory_temperature_c": 95 if margin is not None else memory,
    }


def fabric(gpu):
    cluster = gpu.findtext("fabric/clusterUuid")
    return {
        **({} if cluster == "N/A" else {"cluster_uuid": cluster}),
        "fabric_state": FABRIC_STATES.index(gpu.findtext("fabric/state")),
        "fabric_status": FABRIC_STATUSES[gpu.findtext("fabric/status")],
        "fabric_health": sum(
            words.index(gpu.findtext(f"fabric/health/{name}", "N/A")) << shift
            for name, (shift, words) in FABRIC_HEALTH.items()
        ),
    }


def stand_in(index, gpu, machine, switches):
    count, gbps = machine["links"]
    device = gpu.findtext("pci/pci_device_id").lower()
    link = {"up": 1, "gbps": gbps, "to_switch": 1}
    # NVLink 5 has counters of its own.
    counters = ["recovery_events", "symbol_errors", "effective_errors", "packet_errors"]
    counters = counters if gbps > 50 else ["replays", "recoveries", "crc_errors"]
    links = [
        link | dict.fromkeys(counters, 0) | {"pci": switches[number % len(switches)]}
        for number in range(count)
    ]
    return {
        **healthy_gpu(index, linked=False),
        **{key: gpu.findtext(path) for key, path in TEXTS.items()},
        **{key: reading(gpu, path) for key, path in NUMBERS.items()},
        **temperature_limits(gpu),
        **fabric(gpu),
        "pci": gpu.get("id")[4:].lower(),
        "pci_id": f"{device[4:]}:{device[:4]}",
        "arch": machine["arch"],
        "units": machine["units"],
        "rates": {"link_gbps": machine["host"], "peer_gbps": machine["peer"]},
        "energy_j": rising(reading(gpu, "gpu_power_readings/average_power_draw")),
        "throttle": sum(
            bit * reading(gpu, f"clocks_event_reasons/clocks_event_reason_{name}")
            for name, bit in REASONS.items()
        ),
        "recovery_action": RECOVERY_ACTIONS.index(gpu.findtext("gpu_recovery_action")),
        "processes": len(gpu.findall("processes/process_info")),
        "links": links,
        "c2c_links": c2c_links(5 if reading(gpu, "c2c_mode") else 0),
        "lost": "GPU is lost" in gpu.itertext(),
        "uplink": None,
        "aer": None,
    }


class CapturedNode(Node):
    """Every capture is of a virtual machine, which shows no bridge above a GPU."""

    def add_gpu(self, index, gpu):
        changes = super().add_gpu(index, gpu)
        files = {
            "current_link_width": gpu["pcie_width"],
            "current_link_speed": f"{RATES.get(gpu['pcie_generation'])} GT/s PCIe",
            "max_link_width": gpu["pcie_max_width"],
            "max_link_speed": f"{RATES.get(gpu['pcie_card_generation'])} GT/s PCIe",
        }
        write(self.root / "sys/bus/pci/devices" / gpu["pci"], files)
        return changes


class Capture:
    def __init__(self, name):
        self.name = name
        text = machine_file(FILES[name]).read_text()
        self.prolog = text[: text.index("<nvidia_smi_log>")]
        self.root = ElementTree.fromstring(text)

    @property
    def gpus(self):
        return self.root.findall("gpu")

    def set(self, index, path, text):
        """Changes what one GPU printed, or every GPU for None."""
        for gpu in self.gpus if index is None else [self.gpus[index]]:
            gpu.find(path).text = str(text)

    def remove(self, index):
        """As if that GPU had never been on the bus."""
        self.root.remove(self.gpus[index])
        self.root.find("attached_gpus").text = str(len(self.gpus))

    def write(self, path):
        path.write_text(self.prolog + ElementTree.tostring(self.root, "unicode") + "\n")
        return path

    def node(self, folder, number=0):
        """Nodes of different numbers have different cards."""
        node = CapturedNode(folder, 0)
        # A rack's switches are in other trays, and a lone GPU is given none: their address is all
        # ones. A B200 board hides its switches behind an adapter.
        node.switches = SWITCHES if self.name == "h100" else []
        for index, element in enumerate(self.gpus):
            gpu = stand_in(index, element, MACHINES[self.name], node.switches or ["ffff:ff:ff.0"])
            if number:
                gpu["uuid"] = f"{gpu['uuid'][:13]}{number:04x}{gpu['uuid'][17:]}"
                gpu["serial"] = str(int(gpu["serial"]) + 100 * number)
            node.gpus.append(gpu)
        return node


def nvlink_status(node):
    """What `nvidia-smi nvlink -s` prints on it."""
    lines = []
    for index, gpu in enumerate(node.gpus):
        lines.append(f"GPU {index}: {gpu['name']} (UUID: {gpu['uuid']})")
        if any(link["up"] for link in gpu["links"]):
            states = [
                f"{link['gbps']} GB/s" if link["up"] else "<inactive>" for link in gpu["links"]
            ]
            lines += [f"\t Link {number}: {state}" for number, state in enumerate(states)]
        else:
            lines.append("NVML: Unable to retrieve NVLink information as all links are inActive")
    return "\n".join(lines) + "\n"


SHORT = """
    hbm.size=256K gemm.types=fp32 pipes.length=1us pipes.launches=1 gemm.shape=32x32x32
    gemm.seconds=1ms peer-link.size=128K collective.size=4K
    collective.iterations=1 burn.seconds=10ms burn.shape=32x32x32 burn.memory=64K train.layers=1
    train.vocabulary=64 train.batch=1 train.steps=10 train.warm-up=1
    sdc.seconds=1ms sdc.length=1us sdc.units=int32
""".split()


def run_standard(build, folder, node, *args, **options):
    """The whole suite on posed GPUs, each step made short. It prints the verdict as JSON."""
    words = ["run", "standard", "--set", ",".join(SHORT), "--format", "json", "-q", *args]
    return rig.run(build, folder, *words, env=node.env(), **options)
