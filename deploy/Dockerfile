# From the repository's root: docker build -f deploy/Dockerfile -t localhost/haldane:0.1.0 .
# To pack a binary that is already built, add --build-context build=DIR, with what build-root makes in DIR/out/ARCH.
FROM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN deploy/build-root "/out/$TARGETARCH"

FROM scratch
ARG TARGETARCH
COPY --from=build /out/$TARGETARCH/ /
USER 65532:65532
ENTRYPOINT ["/haldane"]
