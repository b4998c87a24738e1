"""Run `python -m MODULE` as a fork of a process that has its imports done.

Importing Berth takes about three seconds, and the tests start it some two hundred times.
"""

import multiprocessing
import os
import runpy
import sys

from app.lab.control_plane.lab import Lab
from app.lab.control_plane.processes import Process, die_with_parent

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "tests.support.fork_server"])


class ForkedProcess(Process):
    """A fork with this process's environment. Its stderr goes to `errors`, or else to `log`."""

    def __init__(self, module, arguments, log, errors=None, environment=()):
        self.log = log
        log.write_bytes(b"")
        argv = [module, *map(str, arguments)]
        environment = {**os.environ, **dict(environment)}
        self._child = _Child(target=_run, args=(argv, environment, log, errors or log))
        self._child.start()

    def wait(self, seconds):
        """Return the exit status, or None if the process still runs after `seconds`."""
        return self._child.wait(seconds)


class ForkedBerth(ForkedProcess):
    """The `berth` command."""

    def __init__(self, arguments, log, **options):
        super().__init__("app", arguments, log, **options)


class ForkingLab(Lab):
    """A lab that forks its Berths and its simulated kubelets."""

    def _start_command(self, name, arguments):
        return self._own(ForkedBerth(arguments, self._log(name)))


class _Child(_FORKS.Process):
    """A `multiprocessing` process with the method names of `subprocess.Popen`."""

    def poll(self):
        return self.exitcode

    def wait(self, seconds=None):
        self.join(seconds)
        return self.exitcode


def _run(argv, environment, output, errors):
    os.setsid()
    die_with_parent()
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in ((1, output), (2, errors)):
        with path.open("ab") as file:
            os.dup2(file.fileno(), stream)
    # The benchmarks and the fault run start many Berths of their own.
    Process.python = ForkedProcess
    sys.argv = argv
    runpy.run_module(argv[0], run_name="__main__")
