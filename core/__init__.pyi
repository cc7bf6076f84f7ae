from .errors import AmplearnError as AmplearnError
from .errors import BudgetError as BudgetError
from .errors import DeviceError as DeviceError
from .errors import InputError as InputError
from .errors import Stopped as Stopped
from .report import Reported as Reported
