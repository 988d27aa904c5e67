"""Rigid, affine and B-spline registration. Nothing here knows any anatomy."""
