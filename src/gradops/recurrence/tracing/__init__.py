"""From the user's Python function to a `Step`."""
