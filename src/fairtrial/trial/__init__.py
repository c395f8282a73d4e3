"""What a user declares: plain values that need no torch."""
