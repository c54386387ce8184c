# The server, which is also the source of every node's agent. Build it from the checkout's root.
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY benches benches
COPY proto proto
COPY schemas schemas
COPY src src
RUN cargo build --locked --release

FROM debian:trixie-slim
COPY deploy/server.packages /tmp/packages
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive xargs -a /tmp/packages apt-get install -y --no-install-recommends \
    && rm -rf /tmp/packages /var/lib/apt/lists/*
COPY --from=build /source/target/release/muster /usr/local/bin/muster
USER 65532:65532
ENTRYPOINT ["muster"]
