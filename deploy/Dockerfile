# NOT RUN: no image has been built from this file. See docs/scaling.md.
#
#   docker build -f deploy/Dockerfile -t drover .
#   docker build -f deploy/Dockerfile -t drover:cuda --build-arg CUDA=1 .

ARG CUDA=0

# Each pair is one release of one system, so that the dependencies resolve. The package brings CUDA's libraries.
FROM debian:bookworm-slim AS build-0
FROM debian:bookworm-slim AS run-0
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04 AS build-1
FROM nvidia/cuda:13.0.1-base-ubuntu24.04 AS run-1
FROM rust:1.95-slim-bookworm AS rust
FROM node:22-bookworm-slim AS node

FROM build-${CUDA} AS build
ARG CUDA
# For candle's kernels, which also run on every later GPU.
ARG CUDA_COMPUTE_CAP=80
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
# For the console.
COPY --from=node /usr/local /usr/local
WORKDIR /src
COPY deploy/setup.sh deploy/
# Before the sources, so that editing them does not install the compilers again.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates make python3 \
    && deploy/setup.sh build \
    && rm -rf /var/lib/apt/lists/*
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,id=drover-target-${CUDA},sharing=locked \
    rm -rf target/dist \
    && make dist CUDA="$CUDA" MLX=0 \
    && cp target/dist/*.deb /drover.deb

FROM run-${CUDA}
# The account comes first, so that it has a known number for volumes to be owned by.
# python3 is for the code tools and the health check, and tini reaps orphans.
RUN --mount=type=bind,from=build,source=/drover.deb,target=/tmp/drover.deb \
    groupadd --gid 10001 drover \
    && useradd --uid 10001 --gid drover --home-dir /var/lib/drover --create-home drover \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        /tmp/drover.deb ca-certificates python3 tini \
    && rm -rf /var/lib/apt/lists/*
USER 10001:10001
WORKDIR /var/lib/drover
ENV HOME=/var/lib/drover DROVER_CONFIG=/etc/drover/config.toml
VOLUME /var/lib/drover
EXPOSE 7430 7431
HEALTHCHECK CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 7430); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["tini", "--", "drover"]
# Off loopback, the service does not start until the config has API keys.
CMD ["serve", "--http", "0.0.0.0:7430", "--grpc", "0.0.0.0:7431"]
