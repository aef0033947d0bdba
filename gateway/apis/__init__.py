"""The APIs that clients speak. Each is a reader and a writer around the same turn."""
