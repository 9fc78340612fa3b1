"""The executor, the exact and fuzzy engines on it, and the query sampler."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
