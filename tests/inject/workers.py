"""Processes of assay-inject with their contexts made. A trap ends one, so spares are kept."""

import json
import queue
import select
import subprocess
import threading
import time


class Worker:
    def __init__(self, program):
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, request, patience_s):
        """None if no reply comes in time."""
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        if not select.select([self.process.stdout], [], [], patience_s)[0]:
            return None
        line = next((line for line in self.process.stdout if line.strip()), None)
        if not line:
            reason = f"the worker ended with {self.process.wait()}"
            return {"alive": False, "passed": False, "crashed": True, "reason": reason}
        return json.loads(line)["reply"]

    def end(self):
        self.process.kill()
        threading.Thread(target=self.process.communicate, daemon=True).start()


class Workers:
    def __init__(self, program, spares):
        self.program, self.ready = program, queue.LifoQueue()
        self.wanted = threading.Semaphore(spares)
        first = Worker(program)
        parts = first.ask({}, 60)["parts"]
        self.part = next(part for part in parts if part["kind"] == "gpu")
        self.device = self.open(first)
        self.ready.put(first)
        # A worker is killed when the thread that started it ends, so these never do.
        for _ in range(spares):
            threading.Thread(target=self.supply, daemon=True).start()

    def open(self, worker):
        reply = worker.ask({"part": self.part}, 60)
        if not reply or "sms" not in reply or reply["status"]:
            raise RuntimeError(f"cannot open the GPU: {reply}")
        return reply

    def supply(self):
        while self.wanted.acquire():
            worker = Worker(self.program)
            self.open(worker)
            self.ready.put(worker)

    def run(self, request, patience_s):
        worker = self.ready.get(timeout=60)
        start = time.monotonic()
        reply = worker.ask(request, patience_s) or {"alive": False, "passed": False, "hung": True}
        if reply["alive"]:
            self.ready.put(worker)
        else:
            worker.end()
            self.wanted.release()
        return {"mismatches": [], "strikes": [], **reply, "seconds": time.monotonic() - start}
