"""Start each test's Berth from a process that has its imports done, which saves seconds a test."""

import multiprocessing
import os
import sys

from app.cli.main import main
from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import Process, die_with_parent

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["app.server.serve", "app.server.cluster", __name__])


class ForkingLab(Lab):
    def _start_command(self, name, arguments):
        return self._own(ForkedBerth(arguments, self._log(name)))


class ForkedBerth(Process):
    def __init__(self, arguments, log):
        self.log = log
        log.touch()
        self._child = _Child(target=_run, args=(arguments, log))
        self._child.start()


class _Child(FORKS.Process):
    """With the names that `subprocess.Popen` has."""

    def poll(self):
        return self.exitcode

    def wait(self, seconds=None):
        self.join(seconds)
        return self.exitcode


def _run(arguments, log):
    os.setsid()
    die_with_parent()
    with log.open("wb") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    sys.argv = ["berth", *arguments]
    main()
