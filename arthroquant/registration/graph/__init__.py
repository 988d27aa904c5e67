"""Geodesic registration (Donoghue 2013, chapters 5 and 6): a cohort aligned through a graph of similar scans."""
