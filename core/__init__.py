"""What all of amplearn shares: errors, argument checks, stored results, parallel work and reports."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
