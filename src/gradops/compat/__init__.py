"""Drop-in replacements for other libraries, with one module for each.

A drop-in keeps the old library's names, defaults and conventions, so you change only the import.
"""
