"""Inference engines behind one interface. Nothing here knows of dialects or client APIs."""
