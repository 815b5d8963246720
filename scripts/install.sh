#!/bin/sh
# Installs the Debian or Ubuntu packages that are missing for `build`, `ccache`, `lint`, `amd`
# (compiling and reading AMD kernels), `hip-headers` (a test), or `python-headers` or `venv` for
# $PYTHON. With nothing missing, it uses neither the network nor root.
set -eu

missing=""
program() { command -v "$1" >/dev/null || missing="$missing $2"; }
header() { [ -e "/usr/include/$1" ] || [ -e "/usr/local/include/$1" ] || missing="$missing $2"; }

case "$1" in
build)
  program c++ g++
  program cmake cmake
  program ninja ninja-build
  program python3 python3
  header fmt/core.h libfmt-dev
  header CLI/CLI.hpp libcli11-dev
  header nlohmann/json.hpp nlohmann-json3-dev
  header boost/version.hpp libboost-dev
  header gtest/gtest.h libgtest-dev
  ;;
amd)
  program clang++-22 clang-22
  program ld.lld-22 lld-22
  program llvm-objdump-22 llvm-22
  ;;
hip-headers)
  # The package brings an old runtime, which must not get in the way of a real one.
  [ -e /dev/kfd ] || [ -e "${ROCM_PATH:-/opt/rocm}" ] || header hip/hip_runtime_api.h libamdhip64-dev
  ;;
ccache)
  program ccache ccache
  ;;
lint)
  program clang-format-14 clang-format-14
  program clang-tidy-14 clang-tidy-14
  ;;
python-headers)
  folder=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')
  [ -e "$folder/Python.h" ] || missing="$missing python3-dev"
  ;;
venv)
  "$PYTHON" -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
  ;;
esac
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "Install your system's equivalents of these Debian packages:$missing" >&2
  exit 1
fi
echo "Installing with apt:$missing"
as_root=""
[ "$(id -u)" = 0 ] || as_root=sudo
$as_root apt-get update -qq
# shellcheck disable=SC2086 # one word for each package
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
