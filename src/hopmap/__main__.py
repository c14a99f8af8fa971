"""`python -m hopmap`."""

from hopmap.cli import main

main()
