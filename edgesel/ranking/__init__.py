"""Orders in which to remove channels, one criterion per file."""
