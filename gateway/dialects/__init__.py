"""How model families write calls, and how that text becomes events. Nothing here does I/O."""
