"""Agreement of edema scores with readers' RAMRIS grades (Roex, chapter 4)."""
