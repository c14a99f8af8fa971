"""Builds made-up machines from the kernel's documented formats. They prove logic, not hardware."""
