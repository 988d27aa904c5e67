"""Between the analyses and Slicer's scene. Only `panel`, and nothing that a logic class imports, needs Qt."""
