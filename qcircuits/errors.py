"""The errors that problems and circuits raise, under this package's name."""

from amplearn.core.errors import AmplearnError, InputError, Stopped

__all__ = ["AmplearnError", "InputError", "Stopped"]
