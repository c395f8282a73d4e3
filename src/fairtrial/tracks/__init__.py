"""Data, a loss and a metric. One built-in track a file."""
