"""The logic and the panel of WristBMEModule."""
