"""A real Slurm cluster on this machine, each node with its own host name and network stack.

    from rigs.slurm import slurm  # noqa: F401

    def test_hosts(slurm):
        assert slurm(2).run("srun", "-N2", "hostname").returncode == 0

The nodes share the file system, and each claims 64 CPUs and 8 GPUs.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import need, run_program

NAMESPACES = ["--pid", "--mount", "--net", "--uts"]
PROGRAMS = ["slurmctld", "slurmd", "srun", "munged", "ip", "unshare", "nsenter"]


class Cluster:
    def __init__(self, nodes, folder):
        self.nodes = [f"n{i + 1}" for i in range(nodes)]
        self.folder = folder
        script = Path(__file__).with_suffix(".sh")
        self.keeper = subprocess.Popen(
            ["unshare", *NAMESPACES, "--kill-child", "--mount-proc", script, str(nodes), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        if self.keeper.stdout.readline() != "ready\n":
            self.stop()
            logs = "".join(log.read_text() for log in folder.glob("*.log"))
            pytest.fail(f"Slurm did not come up:\n{logs}")

    def command(self, *args, cwd=None):
        """The argument vector that runs a command on the host ctl."""
        spaces = Path(f"/proc/{self.keeper.pid}/ns")
        return [
            "nsenter",
            f"--target={self.keeper.pid}",
            f"--pid={spaces / 'pid_for_children'}",
            *NAMESPACES[1:],
            "--root",  # entering a mount namespace would leave a chroot
            f"--wdns={cwd or self.folder}",
            "env",
            "SLURM_CONF=/run/slurm/slurm.conf",
            *map(str, args),
        ]

    def run(self, *args, cwd=None, **options):
        program, *rest = self.command(*args, cwd=cwd)
        return run_program(program, rest, self.folder, stdin=subprocess.DEVNULL, **options)

    def on(self, node, *args):
        """Runs a command on a node directly, as an administrator at its console would."""
        spaces = [f"--net=/run/netns/{node}", f"--uts=/run/slurm/{node}/uts"]
        done = self.run("nsenter", *spaces, *args)
        assert done.returncode == 0, done.stderr

    def cut(self, node, other):
        """Drops all packets between two nodes, until `mend(node)`."""
        address = f"192.0.2.{self.nodes.index(other) + 1}"
        chains = [
            f"chain {hook} {{ type filter hook {hook} priority 0; ip {end} {address} drop; }};"
            for hook, end in (("input", "saddr"), ("output", "daddr"))
        ]
        self.on(node, "nft", f"table ip cut {{ {' '.join(chains)} }}")

    def mend(self, node):
        self.on(node, "nft", "flush ruleset")

    def kill(self, node):
        """Ends all the processes of a node, slurmd among them, until `boot(node)`."""
        self.run("sh", "-c", 'kill -KILL $(ip netns pids "$1")', "kill", node)

    def boot(self, node):
        self.on(node, "slurmd", "-c", "-N", node)

    def stop(self):
        self.keeper.stdin.close()
        self.keeper.wait(timeout=60)
        self.keeper.stdout.close()


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """Gives the cluster of a number of nodes, which is started on first use."""
    need(all(map(shutil.which, PROGRAMS)), "the packages in scripts/packages/test-ranks.txt")
    allowed = os.geteuid() == 0 and not subprocess.call(["unshare", *NAMESPACES, "--fork", "true"])
    need(allowed, "root, and the right to make namespaces")
    clusters = {}

    def cluster(nodes):
        if nodes not in clusters:
            clusters[nodes] = Cluster(nodes, tmp_path_factory.mktemp("slurm"))
        return clusters[nodes]

    yield cluster
    for started in clusters.values():
        started.stop()
