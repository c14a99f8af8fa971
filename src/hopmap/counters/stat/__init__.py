"""What moved during one run: of a command here, or of `perf stat` elsewhere."""
