"""Which way data goes between two things, and how fast it can."""
