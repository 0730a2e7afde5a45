# docker build -f docker/Dockerfile -t pgwake .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /usr/lib/*-linux-gnu/libz.so.1 /usr/lib/
COPY --from=build /src/target/release/pgwake /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/pgwake"]
