"""Times operators beside their peers and their limits. Internal: use it through `gradops bench`."""
