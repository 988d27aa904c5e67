"""Carpal bones and their marrow edema (Roex 2015)."""
