"""Experts that agree in a shared subspace, and stay free in the rest."""
