"""Runs in, scores out."""
