# From the repository's root:
#   docker build -f deploy/Dockerfile -t callgate:0.1.0 .
#   docker build -f deploy/Dockerfile -t callgate:0.1.0-cuda --target cuda .

FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE callgate.py ./
COPY backends backends
COPY gateway gateway
RUN python -m venv /opt/callgate
RUN /opt/callgate/bin/pip install --no-cache-dir .

# torch's wheels bring CUDA's libraries, and the container runtime brings the driver.
FROM build AS build-cuda
RUN /opt/callgate/bin/pip install --no-cache-dir '.[transformers]'

FROM python:3.11-slim AS runtime
RUN useradd --uid 10001 --create-home callgate
USER 10001
ENV PATH=/opt/callgate/bin:$PATH HF_HUB_DISABLE_TELEMETRY=1
EXPOSE 8400
ENTRYPOINT ["callgate"]
# On this address it starts only with API keys, such as CALLGATE_API_KEYS.
CMD ["serve", "--config", "/etc/callgate/config.yaml", "--host", "0.0.0.0"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-cuda /opt/callgate /opt/callgate

FROM runtime AS slim
COPY --from=build /opt/callgate /opt/callgate
