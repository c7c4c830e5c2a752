"""The search that top-k and entmax share: Newton's method for a row's threshold, kept inside a bracket."""

# Newton's method usually ends within 8 rounds, and takes twice that for a tiny k in a very long row.
NEWTON_ROUNDS = 24
# After those the bracket is only halved, which bounds the search for any input.
MOST_ROUNDS = NEWTON_ROUNDS + 64
