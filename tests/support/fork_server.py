"""What the fork server of `forks.py` does once, so that no fork has to. Nothing else imports it."""

import gc
import pkgutil
from importlib import import_module

import app
from app.lab.control_plane.processes import die_with_parent

# The first would run the command line, and gRPC does not support forks.
_LEFT_OUT = ("app.__main__", "app.agent")
_IMPORTED_ON_FIRST_USE = ("numpy.ma", "pydantic.v1", "uvicorn.protocols.http.httptools_impl")

die_with_parent()
for module in pkgutil.walk_packages(app.__path__, "app."):
    if not module.name.startswith(_LEFT_OUT):
        import_module(module.name)
for name in _IMPORTED_ON_FIRST_USE:
    import_module(name)
gc.freeze()
