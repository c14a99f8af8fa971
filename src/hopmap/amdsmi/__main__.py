"""`python -m hopmap.amdsmi PROGRAM.py`."""

from hopmap.amdsmi._runner import run_program

run_program("hopmap.amdsmi")
