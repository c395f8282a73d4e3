"""The typed result: what `result.json` holds."""
