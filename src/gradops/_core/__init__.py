"""The machinery behind the kit and the built-in functions. Nothing here is public."""
