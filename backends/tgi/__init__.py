"""Hugging Face's Text Generation Inference, from 1.4.3 to 3.3.7."""
