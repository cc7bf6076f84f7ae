from .fits import read_fits as read_fits
from .notes import ReadOptions as ReadOptions
from .published import fetch as fetch
from .trials import Reading as Reading
from .trials import convert_trials as convert_trials
from .trials import inspect_trials as inspect_trials
from .trials import read_trials as read_trials
