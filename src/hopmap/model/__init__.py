"""Frozen types, the catalogue of published figures, and `assemble()`, which makes a `Node`."""
