"""Checks operators against their references. Internal: use it through `gradops check`."""
