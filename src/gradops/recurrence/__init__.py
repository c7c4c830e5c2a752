"""Turns one step of a recurrence into kernels. docs/architecture.md follows a call through these modules."""
