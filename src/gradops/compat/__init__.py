"""Drop-in replacements, one module for each replaced project: changing the import is the whole migration."""
