"""The command line. Each command imports what it needs when it runs, so that start-up is quick."""

from fairtrial.cli.app import main

__all__ = ["main"]
