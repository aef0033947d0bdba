"""The bundled engine. Only `engine` and `sampling` import torch, and only once a model is loaded."""
