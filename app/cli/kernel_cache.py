"""Use the Numba kernels that were compiled when the image was built."""

import os
import shutil
from pathlib import Path

from app.errors import UserError


def seed_kernel_cache() -> None:
    """Copy the compiled kernels to Numba's cache, which it reads only from a writable folder."""
    built, cache = os.environ.get("BERTH_KERNELS"), os.environ.get("NUMBA_CACHE_DIR")
    if not (built and cache):
        return
    try:
        for source in Path(built).glob("*/*.nb?"):
            target = Path(cache, source.relative_to(built))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    except OSError as error:
        advice = "mount a volume there, or set NUMBA_CACHE_DIR to a folder that Berth can write"
        raise UserError(f"cannot copy the kernels to {cache}: {error.strerror}; {advice}") from None
