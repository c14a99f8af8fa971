"""Reads link and uncore counters, and turns them into rates. `watch` and `stat` both build on `pmu`."""
