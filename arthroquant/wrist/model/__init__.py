"""The built-in wrist, and fitting it to a scan: first the whole, then each bone, then the surfaces."""
