"""Scaling vectors to length 1, for the families that compare them by their cosines."""
