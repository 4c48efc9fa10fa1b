"""Debian's Prometheus and node_exporter, unpacked and not installed, as children on loopback."""

import json
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request

from conftest import ROOT

PATIENCE_S = 180  # only ends a hang
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def unpack(folder):
    """Gives the folder of the programs."""
    if not (folder / "done").exists():
        architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        packages = "prometheus", "prometheus-node-exporter"
        subprocess.run([ROOT / "scripts/unpack.sh", folder, architecture, *packages], check=True)
        (folder / "done").touch()
    return folder / "usr/bin"


def wait(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return found


class Server:
    def __init__(self, stack, ready, *words):
        """Runs until `stack` closes. ADDRESS in a word is where it is to listen."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        words = [str(word).replace("ADDRESS", self.address) for word in words]
        self.process = stack.enter_context(subprocess.Popen(words))
        stack.callback(self.process.terminate)
        wait(lambda: self.answers(ready))

    def answers(self, path):
        assert self.process.poll() is None
        try:
            return self.get(path)
        except urllib.error.URLError:
            return None

    def get(self, path):
        """Gives the headers and the text."""
        with DIRECT.open(f"http://{self.address}{path}", timeout=PATIENCE_S) as answer:
            return answer.headers, answer.read().decode()


class Prometheus(Server):
    def __init__(self, stack, programs, folder, rules, jobs):
        folder.mkdir()
        self.rules = folder / "rules.yaml"
        self.rules.write_text(rules)
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": [str(self.rules)],
            "scrape_configs": jobs,
        }
        (folder / "config.json").write_text(json.dumps(config))
        options = f"--config.file={folder}/config.json", f"--storage.tsdb.path={folder}/data"
        options += "--web.listen-address=ADDRESS", "--log.level=warn"
        super().__init__(stack, "/-/ready", programs / "prometheus", *options)

    def api(self, path, **parameters):
        return json.loads(self.get(f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")[1])[
            "data"
        ]

    def query(self, query):
        """Gives pairs of labels and value."""
        found = self.api("query", query=query)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]
