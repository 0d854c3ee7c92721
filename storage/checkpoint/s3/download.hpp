#pragma once

#include <shardwire/resource.hpp>

#include "storage/checkpoint/s3/object.hpp"

namespace shardwire::s3 {

/// Copies one version of the object into an unlinked file in `TMPDIR`, and maps that. Throws
/// `not_found` if the object is missing.
Bytes download(const Object& object);

}  // namespace shardwire::s3
