# From the repository's root: docker build -f deploy/docker/Dockerfile -t runbell .
FROM rust:1.94-trixie AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
# Cargo wants every target that the manifest names.
COPY benches benches
COPY schemas schemas
COPY src src
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --locked --release --bin runbell && cp target/release/runbell /runbell

# It has a shell and tar, which copying a backup out and sending SIGHUP in a pod need.
FROM debian:trixie-slim
RUN groupadd --gid 10001 runbell \
    && useradd --uid 10001 --gid runbell --home-dir /var/lib/runbell --shell /usr/sbin/nologin runbell \
    && install -d -o runbell -g runbell -m 0700 /var/lib/runbell
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /runbell /usr/local/bin/
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The default database and the admin token land here.
WORKDIR /var/lib/runbell
VOLUME /var/lib/runbell
ENV RUNBELL_LISTEN=0.0.0.0:8640
EXPOSE 8640 8641
ENTRYPOINT ["runbell"]
CMD ["serve"]
