"""One folder a family of operators. Internal: import their functions from `gradops`."""

FAMILIES = ("dtw", "gather", "histogram", "retrieval", "scan", "softmax", "sort")
