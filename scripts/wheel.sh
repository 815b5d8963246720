#!/bin/sh
# Builds the wheel to give to others, in build-wheel/dist: manylinux 2.28, for Python 3.12 and later.
# It needs micromamba, which fetches a compiler that links against that glibc.
set -eu
cd "$(dirname "$0")/.."
folder=$PWD/build-wheel
tools=$folder/tools

[ -d "$tools" ] || micromamba create --yes --quiet --prefix "$tools" --override-channels \
  --channel conda-forge python=3.12 pip gxx_linux-64=13 sysroot_linux-64=2.28 fmt=9 \
  libboost-headers=1.91 cli11=2.7 nlohmann_json=3.12
PATH=$tools/bin:$PATH
pip install --quiet auditwheel patchelf wheel

rm -rf "$folder/raw" "$folder/dist"
# libgcc stays shared: exceptions pass through the emulator's kernels, which use the system's.
CXX=x86_64-conda-linux-gnu-g++ LDFLAGS=-static-libstdc++ CMAKE_PREFIX_PATH=$tools \
  pip wheel --wheel-dir "$folder/raw" -C build-dir="$folder/build" .
# That compiler makes programs look for libraries in its own folder first.
wheel unpack --dest "$folder/raw" "$folder"/raw/*.whl
patchelf --remove-rpath "$folder"/raw/*/gemmloom/_native*.so "$folder"/raw/*/gemmloom/bin/gemmloom
wheel pack --dest-dir "$folder/raw" "$folder"/raw/*/
auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir "$folder/dist" "$folder"/raw/*.whl
