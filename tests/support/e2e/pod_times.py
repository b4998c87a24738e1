"""A reader of the pods' times that shares no code with Berth's accounting: it runs kubectl."""

import json
import subprocess
import time
from contextlib import contextmanager
from datetime import datetime
from threading import Thread


class PodTimes:
    def __init__(self):
        self.ended = {}
        """By UID, in the order of their ends: each run's Queue and its GPU-seconds."""

    def gpu_hours(self, queue, first=None):
        return sum([n for name, n in self.ended.values() if name == queue][:first]) / 3600

    def read(self, lines):
        for event in map(json.loads, lines):
            metadata, status = (event["object"][key] for key in ("metadata", "status"))
            is_over = event["type"] == "DELETED" or status["phase"] in ("Succeeded", "Failed")
            if is_over and "startTime" in status and metadata["uid"] not in self.ended:
                ended = status["containerStatuses"][0]["state"].get("terminated")
                end = _seconds(ended["finishedAt"]) if ended else time.time()
                limits = event["object"]["spec"]["containers"][0]["resources"].get("limits", {})
                gpus = metadata["annotations"].get("gpu-fraction") or limits["nvidia.com/gpu"]
                seconds = float(gpus) * (end - _seconds(status["startTime"]))
                self.ended[metadata["uid"]] = metadata["labels"]["berth.dev/queue"], seconds


def _seconds(text):
    return datetime.fromisoformat(text).timestamp()


@contextmanager
def pod_times(lab):
    command = [lab.binaries / "kubectl", f"--kubeconfig={lab.kubeconfig}", "get", "--raw"]
    times, watch = PodTimes(), "/api/v1/namespaces/default/pods?watch=1"
    with subprocess.Popen([*command, watch], stdout=subprocess.PIPE) as kubectl:
        (reader := Thread(target=times.read, args=[kubectl.stdout])).start()
        try:
            yield times
        finally:
            kubectl.kill()
            reader.join()
