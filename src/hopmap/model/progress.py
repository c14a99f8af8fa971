"""How long work says where it is."""

from collections.abc import Callable

Progress = Callable[[int, int, str], None]
"""Told the steps done, the steps in all, and what is being measured."""
