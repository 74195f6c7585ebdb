# Publishes a tag such as v1.2.3: the image and the chart to a registry, and the wheel as a GitHub release.
#
# Repository variables:
#   REGISTRY             the host and the path, such as registry.example/team
#   REGISTRY_USER        unset, whoever pushed the tag
#   REGISTRY_IS_GITHUBS  `true` logs in with the job's own token
# Secret, of the repository or of its environment `release`:
#   REGISTRY_PASSWORD    for any other registry
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

concurrency: release-${{ github.ref }}

defaults:
  run:
    # Named, it also runs with pipefail.
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - id: versions
        name: Compare the tag with the versions
        run: |
          agrees() { [ "v$2" = "$GITHUB_REF_NAME" ] || { echo "::error::The tag is $GITHUB_REF_NAME, but $1 is $2"; exit 1; }; }
          chart() { sed -n "s/^$1: *//p" chart/Chart.yaml | tr -d "\"'"; }
          agrees "version in pyproject.toml" "$(python -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')"
          agrees "version in chart/Chart.yaml" "$(chart version)"
          agrees "appVersion in chart/Chart.yaml" "$(chart appVersion)"
      - id: registry
        name: Check the registry's name
        run: |
          # Docker takes a first part with neither a dot nor a port for a user of its default registry.
          [[ $REGISTRY =~ ^[a-z0-9-]+[.:][a-z0-9.:-]+(/[a-z0-9._-]+)*$ ]] ||
            { echo "::error::Set the repository variable REGISTRY, in lower case, like registry.example/team"; exit 1; }
      - name: Run the project's checks
        # As root, since the script installs packages.
        run: sudo env "PATH=$PATH" .ci/run

  # Apart from `publish`, so that no dependency's code runs beside a token that can write.
  build:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - id: wheel
        name: Build the wheel
        run: python -m pip wheel --no-deps --wheel-dir dist .
      - id: chart
        name: Package the chart, with the published image as its default
        run: |
          sed -i -e "/^image:/,/^  repository:/{/^ *#/d; s|^  repository:.*|  repository: $REGISTRY/orchestrator|}" chart/values.yaml
          helm package chart --destination dist
          helm template orchestrator dist/*.tgz --namespace orchestrator --kube-version 1.30.0 |
            grep -F "image: \"$REGISTRY/orchestrator:${GITHUB_REF_NAME#v}\""
      - name: Build the image
        run: |
          image=$REGISTRY/orchestrator:${GITHUB_REF_NAME#v}
          docker build --file compose/Dockerfile --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm --read-only --network none "$image" install --dry-run >/dev/null
          docker save --output dist/image.tar "$image"
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    environment: release
    permissions:
      contents: write # for the release
      packages: write # only if the registry is GitHub's
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - name: Log in to the registry
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          # The job's token can write to the repository, so it must not go to another's registry by an oversight.
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || (vars.REGISTRY_IS_GITHUBS == 'true' && github.token || '') }}
        run: |
          [ -n "$REGISTRY_PASSWORD" ] ||
            { echo "::error::Set the secret REGISTRY_PASSWORD, or the variable REGISTRY_IS_GITHUBS"; exit 1; }
          printenv REGISTRY_PASSWORD | docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin
          printenv REGISTRY_PASSWORD | helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin
      - name: Push the image, and then the chart that names it
        run: |
          docker load --input dist/image.tar
          docker push "$REGISTRY/orchestrator:${GITHUB_REF_NAME#v}"
          # In a path of its own, since it has the image's name and tag.
          helm push dist/*.tgz "oci://$REGISTRY/charts"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/*.whl dist/*.tgz --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
