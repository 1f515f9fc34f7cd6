# A tag such as v0.1.0, which must be the version in Cargo.toml, publishes the binaries, the image and the chart.
name: release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions:
  contents: read
defaults:
  run: {shell: bash}

jobs:
  binary:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, os: linux, arch: amd64}
          - {runner: ubuntu-24.04-arm, os: linux, arch: arm64}
          - {runner: macos-15-intel, os: darwin, arch: amd64}
          - {runner: macos-15, os: darwin, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo test --locked
      - if: matrix.os == 'linux'
        run: deploy/build-root root
      - if: matrix.os == 'darwin'
        run: cargo build --locked --release && mkdir root && cp target/release/haldane LICENSE root
      - name: Check the version against the tag
        run: |
          test "$(root/haldane --version)" = "haldane ${GITHUB_REF_NAME#v}"
          grep -Fx "version: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
      # An artifact loses its files' modes, and an archive keeps them.
      - run: tar -C root -czf "haldane-${{ matrix.os }}-${{ matrix.arch }}.tar.gz" haldane LICENSE
      - if: matrix.os == 'linux'
        run: tar -C root -cf "root-${{ matrix.arch }}.tar" .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}-${{ matrix.arch }}
          path: |
            haldane-*.tar.gz
            root-*.tar
          if-no-files-found: error

  publish:
    needs: binary
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {path: dist, merge-multiple: true}
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - name: Log in
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Push the image
        run: |
          for arch in amd64 arm64; do
            mkdir -p "$RUNNER_TEMP/build/out/$arch"
            tar -C "$RUNNER_TEMP/build/out/$arch" -xf "dist/root-$arch.tar"
            rm "dist/root-$arch.tar"
          done
          docker buildx build --file deploy/Dockerfile --build-context "build=$RUNNER_TEMP/build" \
            --platform linux/amd64,linux/arm64 --tag "$IMAGE:${GITHUB_REF_NAME#v}" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --push .
      - name: Push the chart
        run: |
          sed -i "s|localhost/haldane|$IMAGE|" deploy/chart/values.yaml deploy/manifests.yaml
          helm package deploy/chart --destination dist
          helm push "dist/haldane-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Make the release
        run: |
          cp deploy/manifests.yaml dist
          cp deploy/chart/crds/haldane.yaml dist/crds.yaml
          cp deploy/chart/files/analysis-templates.yaml dist
          (cd dist && sha256sum -- * >../SHA256SUMS)
          early=$([[ $GITHUB_REF_NAME == *-* ]] && echo true || echo false)
          gh release create "$GITHUB_REF_NAME" dist/* SHA256SUMS --verify-tag --generate-notes --prerelease="$early"
