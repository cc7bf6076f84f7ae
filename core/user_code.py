"""Users' own agents, tasks and models: loading their files, and noticing when their code has changed."""

import runpy
from pathlib import Path
from typing import Any

from amplearn.core.errors import InputError


def run_file(path: str, wanted: str) -> dict[str, Any]:
    """Run a user's Python file, and return the names that it defines. `wanted` names what is looked for in it."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path} to take {wanted} from.")
    return runpy.run_path(path)
