"""One folder a family of operators. Internal: import their functions from `gradops`."""
