"""Cartilage volume, area and thickness from a segmentation."""
