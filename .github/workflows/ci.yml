name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm # .ci/unpack-debs needs Debian's apt sources and keys, which Ubuntu lacks
    timeout-minutes: 60
    env:
      PIP_NO_CACHE_DIR: "1" # torch and Intel's runtime take much of a runner's disk
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
