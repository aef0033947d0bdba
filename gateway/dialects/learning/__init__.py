"""Finds a model's dialect from its chat template: in the table if it is there, and otherwise from the text itself."""
