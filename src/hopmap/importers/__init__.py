"""Readers of other tools' topology files."""
