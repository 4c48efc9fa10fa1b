"""Processes of assay-inject with their contexts made. A trap ends one, so spares are kept."""

import json
import queue
import select
import subprocess
import threading
import time

OPENING_S = 20


class Silence(RuntimeError):
    """The GPU does not answer. It may need a reset, and must be given no more work."""


class Worker:
    def __init__(self, program):
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, request, patience_s):
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        if not select.select([self.process.stdout], [], [], patience_s)[0]:
            raise Silence(f"no answer from the GPU in {patience_s} s")
        line = next((line for line in self.process.stdout if line.strip()), None)
        if not line:
            reason = f"the worker ended with {self.process.wait()}"
            return {"alive": False, "passed": False, "crashed": True, "reason": reason}
        return json.loads(line)["reply"]

    def end(self):
        """It exits when its input closes."""
        threading.Thread(target=self.process.communicate, daemon=True).start()


class Workers:
    def __init__(self, program, spares):
        self.program, self.ready, self.silence = program, queue.LifoQueue(), None
        self.wanted = threading.Semaphore(spares)
        first = Worker(program)
        parts = first.ask({}, OPENING_S)["parts"]
        self.part = next(part for part in parts if part["kind"] == "gpu")
        self.device = self.open(first)
        self.ready.put(first)
        threading.Thread(target=self.supply, daemon=True).start()

    def open(self, worker):
        reply = worker.ask({"part": self.part}, OPENING_S)
        if "sms" not in reply or reply["status"]:
            raise Silence(f"cannot open the GPU: {reply.get('reason')}")
        return reply

    def supply(self):
        """A worker is killed when the thread that started it ends, so this one never does."""
        while self.wanted.acquire():
            if self.silence:
                continue
            try:
                worker = Worker(self.program)
                self.open(worker)
            except Silence as silence:
                self.silence = silence
            self.ready.put(worker)

    def run(self, request, patience_s):
        """After one silence, every call raises it."""
        worker = None if self.silence else self.ready.get()
        try:
            if self.silence:
                raise self.silence
            start = time.monotonic()
            reply = worker.ask(request, patience_s)
        except Silence as silence:
            self.silence = silence
            self.ready.put(worker)  # for a caller that still waits for one
            raise
        if reply["alive"]:
            self.ready.put(worker)
        else:
            worker.end()
            self.wanted.release()
        return {"mismatches": [], "strikes": [], **reply, "seconds": time.monotonic() - start}
