"""The public functions, which join the layers below. `hopmap` re-exports them on first use."""
