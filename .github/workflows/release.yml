# Publishes the packages, the chart and the images when a tag such as v0.1.0 is pushed.
#
# The repository's variable IMAGE_REGISTRY says where the images go, as HOST/PATH. The secrets
# REGISTRY_USER and REGISTRY_PASSWORD are needed unless the job's own token may push there.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.IMAGE_REGISTRY }}
  CONTROL_PLANES: 1.33.4,1.34.3

jobs:
  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
      - name: Check the tag and the settings
        run: |
          : "${REGISTRY:?set the variable IMAGE_REGISTRY}"
          grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build the packages, against the C library of the images
        run: |
          docker run --rm --user "$(id -u)" --env CARGO_HOME=/source/target/cargo \
            --volume "$PWD:/source" --workdir /source rust:1-bookworm hack/package
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.architecture }}
          path: target/hack/dist
      - name: Build and push the images
        env:
          ARCHITECTURE: ${{ matrix.architecture }}
          LOGIN: ${{ secrets.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login --username "$LOGIN" --password-stdin "${REGISTRY%%/*}" <<<"$PASSWORD"
          hack/images --binary target/release/playpen --base debian:12-slim --registry "$REGISTRY" \
            --control-plane-versions "$CONTROL_PLANES" >archives
          while read -r archive; do
            image=$(docker load --quiet --input "$archive" | sed -n 's/^Loaded image: //p')
            docker tag "$image" "$image-$ARCHITECTURE"
            docker push "$image-$ARCHITECTURE"
            echo "$image" >>images
          done <archives
      - if: matrix.architecture == 'amd64'
        uses: actions/upload-artifact@v4
        with:
          name: images
          path: images

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Give each image one name for both architectures
        env:
          LOGIN: ${{ secrets.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login --username "$LOGIN" --password-stdin "${REGISTRY%%/*}" <<<"$PASSWORD"
          while read -r image; do
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done <dist/images
          rm dist/images
      - name: Point the chart at those images, and make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sed --in-place "s|^  registry: localhost|  registry: $REGISTRY|" manifests/chart/values.yaml
          helm package manifests/chart --destination dist
          sed "s|localhost/playpen-|$REGISTRY/playpen-|" manifests/install.yaml >dist/install.yaml
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
