"""Backends by name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from amplearn.backends.base import Backend
from amplearn.backends.reference import Reference
from amplearn.core.errors import InputError, look_up
from amplearn.qcircuits.synthesis import Synthesis


def _aer(method: str | None, *, synthesis: Synthesis | None = None, noise_model: object = None) -> Backend:
    from amplearn.backends.aer.backend import Aer

    return Aer(method, synthesis=synthesis, noise_model=noise_model)


def _device(device: object, /, **options: Any) -> Backend:
    from amplearn.backends.opening import open_device

    return open_device(device, **options)


_FACTORIES: dict[str, Callable[..., Backend]] = {
    "reference": Reference,
    "aer": partial(_aer, None),
    "aer:statevector": partial(_aer, "statevector"),
    "aer:density-matrix": partial(_aer, "density_matrix"),
    "aer:mps": partial(_aer, "matrix_product_state"),
    "fake:fez": partial(_device, "fake:fez"),
    "ibm": partial(_device, "ibm"),
}


def register_backend(name: str, factory: Callable[..., Backend]) -> None:
    """Make `get_backend(name, **options)` return `factory(**options)`."""
    _FACTORIES[name] = factory


def get_backend(name: object = "reference", **options: Any) -> Backend:
    """The backend called `name`: reference, aer, aer:statevector, aer:density-matrix, fake:NAME, ibm or ibm:NAME.

    `name` may also be an IBM service or backend, or a `BaseSamplerV2`. Every backend that runs circuits takes
    `synthesis=Trotter(...)` or `Compressed()`, and Aer takes `noise_model=`.

    >>> from amplearn.qcircuits import HoppingWalk
    >>> get_backend("reference").run(HoppingWalk([[3, 1], [1, 1.5]], 0)).probabilities.round(4)
    array([0.9388, 0.0612])
    """
    if isinstance(name, Backend):
        if options:
            raise InputError(f"{name.name} is already set up, so it takes no {', '.join(options)}. Pass its name.")
        return name
    if not isinstance(name, str) or name.startswith(("fake:", "ibm:")):
        return _device(name, **options)
    factory = look_up("backend", name, _FACTORIES)
    if options:
        try:
            inspect.signature(factory).bind(**options)
        except TypeError as error:
            raise InputError(f"The {name} backend {error}. Leave it out, or choose another backend.") from None
    return factory(**options)
