# Builds one image with copse, copse-tree and copse-workflow. Run from the repository root:
#
#   docker build --file deploy/Dockerfile --tag copse .

FROM rust:1.100-slim-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    cargo build --release --locked --package copse --package copse-tree --package copse-workflow \
    && install -D --strip --target-directory /built \
        target/release/copse target/release/copse-tree target/release/copse-workflow

# The runtime image includes a shell, which `copse host --exec` needs.
FROM debian:trixie-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /built/ /usr/local/bin/
RUN install --directory --owner 65532 --group 65532 --mode 700 /var/lib/copse
# Stores the SQLite files in /var/lib/copse. Setting COPSE_DATA instead would conflict with a database URL.
ENV XDG_DATA_HOME=/var/lib
# A numeric user id lets Kubernetes verify runAsNonRoot.
USER 65532:65532
EXPOSE 7070
CMD ["copse", "serve", "--listen", "0.0.0.0:7070"]
