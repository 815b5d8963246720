#!/bin/sh
# Fuzzes one of our parsers under AddressSanitizer. It needs clang 22 and libclang-rt-22-dev.
# Usage: fuzz.sh sheet|configuration|subscripts|expression [SECONDS]
set -eu
cd "$(dirname "$0")/.."

CXX=clang++-22 cmake -S . -B build-fuzz -G Ninja -DGEMMLOOM_CUDA=OFF -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -w -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover"
cmake --build build-fuzz --target fuzz_parsers

corpus=build-fuzz/corpus/$1
mkdir -p "$corpus"
case $1 in
  sheet) for sheet in bench/*.csv tests/stored/*.csv; do head -n 4 "$sheet" >"$corpus/${sheet##*/}"; done ;;
  configuration) printf 'pipeline=memory,scheduler=interwave,tile=128x128x32,split_k=4' >"$corpus/a"
    printf 'pipeline=specialized,tile=128x256x64,waves=2x1,cluster=2x1,stages=4,stream_k=1' >"$corpus/b" ;;
  subscripts) printf '...ik,kj->...ij' >"$corpus/a" ;;
  expression) printf 'acc > 0 && !gain ? clamp(acc / 1e3f, -7, 0x1p2) : float(gate)' >"$corpus/a" ;;
esac
GEMMLOOM_FUZZ=$1 build-fuzz/fuzz_parsers -max_total_time="${2:-600}" -timeout=10 \
  -artifact_prefix="build-fuzz/$1-" "$corpus"
