// The file that holds the user's own state: a stream of the parts' bytes, each padded to 8 bytes.
// The manifest has their names and sizes. Methods block, and throw `Error`.
#pragma once

#include <shardwire/checkpoint.hpp>

#include "storage/checkpoint/checkpoint_file.hpp"

namespace shardwire {

inline constexpr std::size_t max_state_parts = 4096;

class StateWriter {
 public:
  StateWriter(Disk& disk, const Disk::Path& folder, wire::Generation::State state);

  std::uint64_t id() const { return state_.file().id(); }

  /// Takes the parts' bytes in order. All but a part's last chunk must be a multiple of 8 bytes.
  void append(std::uint32_t part, std::uint64_t offset, std::span<const std::byte> chunk);
  /// Syncs the file once all bytes are in it, and returns its size.
  std::uint64_t finish();

 private:
  void skip_finished_parts();

  wire::Generation::State state_;
  WriteStream stream_;
  std::unique_ptr<Disk::File> file_;
  std::uint64_t written_ = 0;
  // Where the next chunk must start.
  int part_ = 0;
  std::uint64_t offset_ = 0;
};

class StateFile : public CheckpointFile {
 public:
  StateFile(Disk& disk, const Disk::Path& folder, const wire::Generation::State& state);

  /// Verifies and returns a range of one part.
  std::span<const std::byte> read(std::uint32_t part, std::uint64_t offset,
                                  std::uint64_t count) const;
  UserState read_all() const;

 private:
  struct Part {
    std::string name;
    std::uint64_t position;
    std::uint64_t size;
  };

  std::vector<Part> parts_;
};

}  // namespace shardwire
