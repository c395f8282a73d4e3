"""Low-rank adapters that tasks share according to how their residuals correlate."""
