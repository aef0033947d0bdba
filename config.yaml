# yaml-language-server: $schema=config.schema.json
# `make run` serves this file. docs/configuration.md has every key.

backends:
  bundled:
    type: transformers  # In this process, on CUDA if there is one.

  # ollama:   {type: ollama,   url: "http://127.0.0.1:11434"}
  # llamacpp: {type: llamacpp, url: "http://127.0.0.1:8080"}
  # tgi:      {type: tgi,      url: "http://127.0.0.1:3000"}
  # vllm:     {type: openai,   url: "http://127.0.0.1:8000/v1"}

models:
  local:  # The name that clients send.
    backend: bundled
    model: ${CALLGATE_MODEL:-Qwen/Qwen3-1.7B}  # A repository on the Hugging Face Hub, or a folder.
    defaults:
      # On a CPU, thinking takes minutes. A request can ask for it with reasoning_effort.
      chat_template_kwargs: {enable_thinking: false}

  # coder: {backend: ollama, model: "qwen3:8b"}
