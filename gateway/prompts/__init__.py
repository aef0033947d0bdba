"""What a model is shown: chat templates, and the prompt of the managed route."""
