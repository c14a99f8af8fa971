"""Thin wrappers of the system calls that Python lacks. They import nothing heavy."""
