"""Chooses the next runs from the scores so far, and fills the run table. Imports no torch."""
