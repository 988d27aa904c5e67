"""The command line. Its modules import an analysis only when they run it, so that `--help` answers at once."""
