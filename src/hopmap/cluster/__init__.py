"""Collects the results of many nodes, groups like ones and finds the odd ones."""
