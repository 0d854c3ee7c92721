#pragma once

#include <shardwire/status.hpp>

#include "storage/checkpoint/disk.hpp"
#include "storage/checkpoint/s3/object.hpp"

namespace shardwire::s3 {

/// Writes an object, and holds one part of it in memory. The object appears whole at `sync`, which
/// must be the last call. After a failure, every call fails.
class Upload final : public Disk::File {
 public:
  explicit Upload(Object object) : object_(std::move(object)) {}
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  /// Aborts an unfinished upload, because the store would keep its parts.
  ~Upload() override;

  void append(std::span<const std::byte> bytes) override;
  void sync() override;

 private:
  std::size_t part_bytes() const;
  void send_part();
  void complete();

  Object object_;
  Status status_;
  std::vector<std::byte> part_;
  std::string id_;  // Empty unless a multipart upload is open.
  std::vector<std::string> etags_;
  std::uint64_t sent_bytes_ = 0;
};

}  // namespace shardwire::s3
