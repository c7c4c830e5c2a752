"""Checks an operator against its reference and the contract. Only the names below are public."""

from gradops.testing.checker import check_operator
from gradops.testing.report import Report

__all__ = ["Report", "check_operator"]
