"""What every operator is built from. Internal: these names may change between releases."""
