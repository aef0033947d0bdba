# callgate in front of Ollama:
#   export CALLGATE_API_KEYS=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up -d
#   docker compose -f deploy/compose.yaml exec ollama ollama pull qwen3:8b
name: callgate

services:
  callgate:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [serve, --upstream, "http://ollama:11434", --host, 0.0.0.0]
    environment:
      CALLGATE_API_KEYS: ${CALLGATE_API_KEYS:?set it to the key that clients will send}
    ports: ["127.0.0.1:8400:8400"]
    depends_on: [ollama]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 310s  # A little over server.drain_timeout.
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8400/readyz')"]

  ollama:
    image: ollama/ollama:0.24.0
    environment: {OLLAMA_NO_CLOUD: "1"}
    volumes: ["models:/root/.ollama"]
    restart: unless-stopped
    # gpus: all

volumes:
  models:
