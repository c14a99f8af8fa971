"""What `watch` reads: a module of probes for each kind of hardware, and their readings as rates."""
