"""Pure rules over a node and its measurements."""
