# The demo's application. From the repository's root: docker build -f examples/demo/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo rustc --locked --example demo-app -- -C target-feature=+crt-static -C strip=symbols

FROM scratch
COPY --from=build /src/target/debug/examples/demo-app /demo-app
USER 65532:65532
ENTRYPOINT ["/demo-app"]
