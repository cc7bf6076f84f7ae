from .base import Backend as Backend
from .base import Estimate as Estimate
from .base import Job as Job
from .base import Result as Result
from .crosscheck import CrossCheck as CrossCheck
from .crosscheck import MismatchError as MismatchError
from .registry import get_backend as get_backend
from .registry import register_backend as register_backend
