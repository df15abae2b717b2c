# Builds the wheel, tests it, and attaches it to a draft release. This workflow has not yet been run.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for CUDA and PyTorch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - name: Install the headers for the CUDA plug-in
        run: |
          cuda=$RUNNER_TEMP/cuda
          micromamba create --yes --prefix "$cuda" --file packaging/cuda.yml
          for name in CUDAToolkit CUDNN NCCL; do echo "${name}_ROOT=$cuda"; done >>"$GITHUB_ENV"
      - name: Build the wheel, and test it beside PyTorch, MPICH and Open MPI
        run: ./run test tests/wheel
      - name: Require the plug-in
        run: unzip -l build/wheel/*.whl tilewise/lib/libtilewise_cuda.so
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: build/wheel/*.whl

  oldest-linux:
    needs: build
    runs-on: ubuntu-24.04
    container: almalinux:8
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheel
      - run: |
          dnf install --assumeyes python3.12
          python3.12 -m venv venv
          venv/bin/pip install ./*.whl
          venv/bin/tilewise doctor
          venv/bin/python -c "import tilewise"

  draft:
    needs: oldest-linux
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheel
      - run: gh release create "$GITHUB_REF_NAME" ./*.whl --draft --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
