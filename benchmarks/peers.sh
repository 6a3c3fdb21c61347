#!/bin/sh
# Installs the programs that the benchmarks race, each where its own pins allow. It needs micromamba and, for prox_tv,
# a C++ compiler with LAPACKE and OpenBLAS (on Debian: g++ liblapacke-dev libopenblas-dev).
set -eu
folder=${PEERS:-$HOME/.cache/parsimon-peers}

with_pip() {
    name=$1
    shift
    python3 -m venv "$folder/$name"
    "$folder/$name/bin/pip" install --quiet "$@"
}

with_pip python skglm sortedl1 prox-tv
with_pip adelie adelie
for package in glmnet glassofast; do
    micromamba create --quiet --yes --prefix "$folder/$package" --channel conda-forge "r-$package"
done
