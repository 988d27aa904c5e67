"""Manifold biomarkers of knee osteoarthritis (Donoghue 2013)."""
