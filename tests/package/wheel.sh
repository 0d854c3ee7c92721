#!/usr/bin/env bash
# Installs the wheel $2 in a new virtual environment, and runs the README's program there.
# NumPy and PyTorch come from the Python $1.
set -euo pipefail
readme=$(realpath "$(dirname "$0")/../../README.md")
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

"$1" -m venv --without-pip "$outside/venv"
# --system-site-packages would not find them if $1 is itself in a virtual environment.
find_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
"$1" -c "$find_packages" >"$("$outside/venv/bin/python" -c "$find_packages")/outer.pth"
"$1" -m pip --python "$outside/venv/bin/python" install -q --root-user-action=ignore --no-index "$2"
cd "$outside"
unset PYTHONPATH
awk '/^```/ { inside = /python/; next } inside' "$readme" >train.py
venv/bin/shardwire run -- venv/bin/python train.py | diff - <(echo '[worker 0] 3 rows')

# The module and the command use the wheel's copies of the libraries, and not this host's.
for file in venv/lib/*/site-packages/{shardwire/_core.*.so,shardwire.scripts/shardwire}; do
  ldd "$file" | grep 'libprotobuf.*/shardwire\.libs/' >/dev/null ||
    { echo "$file does not use the wheel's Protobuf" >&2 && exit 1; }
done
