"""Runs functions on DTensors and across process groups."""
