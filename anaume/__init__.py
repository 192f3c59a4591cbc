"""What every part of anaume shares. Modules below this one are internal."""

from importlib.metadata import version

__all__ = ["__version__"]
__version__ = version("anaume")
