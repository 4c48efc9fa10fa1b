"""One guest of k8s-vm.sh, which takes command after command through its shared folder."""

import itertools
import os
import shlex
import subprocess
import time

from conftest import ROOT

RIG = ROOT / "tests/rigs/k8s-vm.sh"
PATIENCE_S = 1200  # only ends a hang: the guest is emulated, and the machine may be busy

SERVE = """
until [ -e commands/stop ]; do
    for script in commands/*.sh; do
        [ -e "$script" ] || continue
        name=${script%.sh}
        mv "$script" "$name.taken"
        {
            bash "$name.taken" >"$name.out" 2>"$name.err"
            echo $? >"$name.new"
            mv "$name.new" "$name.status"
        } &
    done
    sleep 0.5
done
"""


class Guest:
    def __init__(self, folder, image, nodes):
        """It sees `folder` at the same path, and works there."""
        self.folder, self.numbers = folder, itertools.count()
        (folder / "commands").mkdir()
        settings = {"K8S_IMAGES": str(image), "K8S_NODES": str(nodes), "K8S_TIMEOUT": "7200"}
        with open(folder / "console", "w") as console:
            self.rig = subprocess.Popen(
                [RIG, SERVE], cwd=folder, env=os.environ | settings, stdout=console, stderr=console
            )

    def wait(self, condition, pause_s=0.2):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            assert self.rig.poll() is None, (self.folder / "console").read_text()
            assert time.monotonic() < deadline
            time.sleep(pause_s)
        return found

    def start(self, script):
        """Gives a function that waits for the script's end."""
        name = self.folder / "commands" / str(next(self.numbers))
        name.with_suffix(".text").write_text(script)
        name.with_suffix(".text").rename(name.with_suffix(".sh"))

        def finish():
            self.wait(name.with_suffix(".status").exists)
            status, out, err = (
                name.with_suffix(e).read_text() for e in (".status", ".out", ".err")
            )
            return subprocess.CompletedProcess(script, int(status), out, err)

        return finish

    def run(self, *words):
        return self.start(shlex.join(map(str, words)))()

    def output(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def stop(self):
        (self.folder / "commands/stop").touch()
        try:
            self.rig.wait(60)
        except subprocess.TimeoutExpired:
            self.rig.terminate()
