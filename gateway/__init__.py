"""The gateway: client APIs, dialects, prompts and the turn that joins them to a backend."""
