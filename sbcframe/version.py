"""The version of sbcframe."""

__version__ = "0.2.0"
