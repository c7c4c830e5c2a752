"""Turns a step of a recurrence into kernels. docs/internals/recurrence.md follows a call through here."""
