"""The per-rank launcher. It starts once for every rank, so it imports nothing heavy."""
