"""The run table, the fairness rules and the tests, and `assess`, the one place that decides."""
