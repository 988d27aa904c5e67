"""The logic and the panel of KneeOAModule."""
