# docker build -f docker/Dockerfile -t pgwake .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin pgwake && strip target/release/pgwake

# It has glibc, libgcc, OpenSSL 3 and the certificate authorities, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /usr/lib/*-linux-gnu/libz.so.1 /usr/lib/
COPY --from=build /src/target/release/pgwake /usr/local/bin/
COPY LICENSE /usr/share/doc/pgwake/
# A number, since Kubernetes cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8083
ENTRYPOINT ["/usr/local/bin/pgwake"]
CMD ["--help"]
