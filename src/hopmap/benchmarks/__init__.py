"""Measurements of the live machine."""
