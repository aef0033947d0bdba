"""Ollama, on its native API: its OpenAI-shaped one cuts long prompts in silence and hides a cut-off call."""
