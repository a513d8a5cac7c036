"""aiter's CSV files, its look-up and its shipped tables."""
