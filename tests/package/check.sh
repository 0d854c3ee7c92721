#!/usr/bin/env bash
# Installs the build in $1 outside the checkout, and builds and runs another project against it.
set -euo pipefail
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

cmake --install "$1" --prefix "$outside/prefix" >/dev/null
cp -r "$(dirname "$0")" "$outside/project"
cd "$outside"
cmake -S project -B build -G Ninja -DCMAKE_PREFIX_PATH="$outside/prefix" >/dev/null
cmake --build build

diff <(build/trainer) - <<<'ok, 2 rows'
prefix/bin/shardwire run --servers 2 --workers 2 -- build/trainer | sort >output
diff output - <<<$'[worker 0] ok, 2 rows\n[worker 1] ok, 2 rows'
build/trainer_test
