"""Generated modules, kept in the user's cache folder so that Numba compiles each one once.

Numba notices a change only in the file that a kernel stands in. So a module's name is a hash of all that it rests on.
"""

import hashlib
import importlib.util
import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType

import platformdirs
from filelock import FileLock


@cache
def engine_digest() -> str:
    """A hash of the engine's own source."""
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    ).hexdigest()


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="amplearn-")


def _folder() -> Path:
    folder = Path(os.environ.get("AMPLEARN_CACHE") or platformdirs.user_cache_path("amplearn")) / "kernels"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return Path(_scratch().name)  # as on a compute node with no home: compile in each process
    return folder


@cache
def load_module(source: str) -> ModuleType:
    """Import `source`, whose kernels may ask for `cache=True`."""
    import numba

    name = "amplearn_" + hashlib.sha256(f"{numba.__version__}{engine_digest()}{source}".encode()).hexdigest()[:24]
    path = _folder() / f"{name}.py"
    # Workers that start together wait for the first to compile.
    with FileLock(path.with_suffix(".lock")):
        if name not in sys.modules:
            if not path.exists() or path.read_text("utf-8") != source:
                path.write_text(source, "utf-8")
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None
            assert spec.loader is not None
            sys.modules[name] = module = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[name]
                raise
    return sys.modules[name]
