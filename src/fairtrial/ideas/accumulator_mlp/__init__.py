"""An MLP that carries its context unchanged and adds up corrections."""
