#!/usr/bin/env bash
# Installs the build in $1 outside the checkout, and builds and runs another project against it.
# All the while, the Python environment in $2 is active. If that is conda's, PyTorch has brought a
# fmt and a Protobuf into it, which the package must not take for its own.
set -euo pipefail
apps=$(realpath "$(dirname "$0")/../../apps")
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
export PATH=$2/bin:$PATH CONDA_PREFIX=$2

cmake --install "$1" --prefix "$outside/prefix" >/dev/null
cp -r "$(dirname "$0")" "$outside/project"
cd "$outside"
awk '/^```/ { inside = /cpp/; next } inside' "$apps/../README.md" >project/trainer.cpp
cmake -S project -B build -G Ninja -DCMAKE_PREFIX_PATH="$outside/prefix" >/dev/null
cmake --build build

diff <(build/trainer) - <<<'2 rows'
prefix/bin/shardwire run --servers 2 --workers 2 -- build/trainer | sort >output
diff output - <<<$'[worker 0] 2 rows\n[worker 1] 2 rows'
build/trainer_test

# A project that uses libtorch names the environment too.
cp -r "$apps/vector_store" example
cmake -S example -B example/build -G Ninja -DCMAKE_PREFIX_PATH="$outside/prefix;$2" >/dev/null
cmake --build example/build
example/build/store_test
diff <(example/build/store_worker) - <<<'1 2 3 | 1 | '
prefix/bin/shardwire run --servers 2 --workers 2 --server-program example/build/store_server \
  -- example/build/store_worker | sort | diff - <(printf '[worker %s] 2 4 6 | 2 | \n' 0 1)

cp -r "$apps/caf_host" host
cmake -S host -B host/build -G Ninja -DCMAKE_PREFIX_PATH="$outside/prefix" >/dev/null
cmake --build host/build
host/build/caf_host 2>log | sort |
  diff - <(echo '3 pull, 60 update_and_pull' && printf 'row %s is %s.000: ok\n' 1 1 2 2 3 3)
grep -q '\[host\] .*worker 0 joined' log

# Nothing is linked to rdma-core, and a job runs where it cannot be loaded.
ldd prefix/bin/shardwire build/trainer | grep -E 'ibverbs|rdmacm' && exit 1
verbs=$(/sbin/ldconfig -p | sed -n 's/.*libibverbs.so.1 .*=> //p')
unshare --user --map-root-user --mount sh -c \
  "mount --bind /dev/null $verbs && prefix/bin/shardwire run --transport tcp -- build/trainer" |
  diff - <(echo '[worker 0] 2 rows')
