#!/usr/bin/env bash
# Exports three kernels, and builds main.cpp against them as FOLDER/example.
# Usage: [ARCH=sm_90a] [CUDA_HOME=/usr/local/cuda] [PYTHON=python3] build.sh [FOLDER]
set -euo pipefail
here=$(dirname "$0")
out=${1:-build/cpp}
cuda=${CUDA_HOME:-/usr/local/cuda}

"${PYTHON:-python3}" -m kernloom export --specs "$here/../blocks.yaml" \
  --features "kernel-softmax kernel-matmul kernel-blocks dtype-bf16" \
  --case "softmax 4096x1000" \
  --case "matmul 4096x512 512x256" \
  --case "leaky_gate 4096x256 4096x256" \
  --arch "${ARCH:-sm_90a}" --out "$out/kernels"

# From here on, there is no Python.
cc -O2 -I"$cuda/include" -c "$out/kernels/kernloom.c" -o "$out/kernloom.o"
c++ -std=c++17 -O2 -I"$cuda/include" -I"$out/kernels" "$here/main.cpp" "$out/kernloom.o" \
  -L"$cuda/lib64/stubs" -lcuda -o "$out/example"
