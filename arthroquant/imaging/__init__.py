"""Reading, geometry, sides, named labels and measures of overlap."""
