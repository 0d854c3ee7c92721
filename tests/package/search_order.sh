#!/usr/bin/env bash
# Checks that CMake takes a dependency from a prefix on the PATH only if CMAKE_PREFIX_PATH names the
# prefix or the compiler comes from it. The test prefix links to the compiler $1 and the protoc $2.
set -euo pipefail
source=$(realpath "$(dirname "$0")/../..")
prefix=$(mktemp -d)
trap 'rm -rf "$prefix"' EXIT
mkdir "$prefix/bin"
ln -s "$1" "$prefix/bin/c++"
ln -s "$2" "$prefix/bin/protoc"

# protoc_with COMPILER [CMAKE FLAG]
protoc_with() {
  PATH=$prefix/bin:$PATH cmake -S "$source" -B "$prefix/build" -G Ninja --fresh -LA \
    -DSHARDWIRE_APPS=OFF -DCMAKE_CXX_COMPILER="$1" "${@:2}" |
    sed -n 's/^Protobuf_PROTOC_EXECUTABLE:.*=//p'
}
diff <(protoc_with "$1") - <<<"$2"
diff <(protoc_with "$1" -DCMAKE_PREFIX_PATH="$prefix") - <<<"$prefix/bin/protoc"
diff <(protoc_with "$prefix/bin/c++") - <<<"$prefix/bin/protoc"
