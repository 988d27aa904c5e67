"""Cohort tables, result folders and reports. Nothing here knows any anatomy."""
