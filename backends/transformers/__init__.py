"""The bundled engine. `backend` and `options` import nothing of the extra; the rest is imported as a model loads."""
