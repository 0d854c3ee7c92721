#!/usr/bin/env bash
# A prefix on the PATH supplies a dependency only to those who ask for it, by CMAKE_PREFIX_PATH or by
# taking its compiler. The prefix here has links to the compiler $1 and the protoc $2.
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
