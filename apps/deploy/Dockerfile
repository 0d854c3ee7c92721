# The `shardwire` command and the Python package. Build it from the repository's root:
#   docker build -f apps/deploy/Dockerfile -t shardwire .
FROM debian:12-slim AS build
WORKDIR /source
COPY . .
RUN ./run wheel \
  && python3 -m venv /opt/shardwire \
  && /opt/shardwire/bin/pip install --no-cache-dir build/wheel/*.whl

FROM debian:12-slim
RUN apt-get update \
  && apt-get install -y --no-install-recommends ca-certificates libcurl4 python3 \
  && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/shardwire /opt/shardwire
ENV PATH=/opt/shardwire/bin:$PATH
USER 10000:10000
CMD ["shardwire", "--help"]
