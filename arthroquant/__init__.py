"""Knee osteoarthritis and wrist bone marrow edema, measured on MRI."""

__version__ = "0.1.0"
