"""Turns nodes, routes, measurements and findings into text and JSON."""
