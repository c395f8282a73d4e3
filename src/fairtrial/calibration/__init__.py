"""Measures the protocols themselves: how often placebos win, and how often real gains do."""
