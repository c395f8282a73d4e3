"""A long window's gradient at a short window's cost, for data that come in order."""
