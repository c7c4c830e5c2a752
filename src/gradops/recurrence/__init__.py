"""Turns a step of a recurrence into kernels. docs/internals/architecture.md follows a call through here."""
