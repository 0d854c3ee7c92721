#pragma once

#include "storage/checkpoint/disk.hpp"

namespace shardwire::s3 {

/// A disk whose paths are `s3://` URLs. It has `version_of`, but no `lock` and no `rename`. It
/// loads nothing and reads no variable until it is used.
std::unique_ptr<Disk> make_store();

}  // namespace shardwire::s3
