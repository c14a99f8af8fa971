"""Reads link and uncore counters, and turns them into rates."""
