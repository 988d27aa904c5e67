"""Geodesic registration of a knee cohort: tables in, result folders out."""
