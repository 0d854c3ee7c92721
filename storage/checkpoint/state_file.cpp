#include "storage/checkpoint/state_file.hpp"

#include "proto/failure.hpp"
#include "storage/checkpoint/folder.hpp"

namespace shardwire {
namespace {

constexpr std::uint64_t first_part_position = 16;  // After the stream's header.

}  // namespace

StateWriter::StateWriter(Disk& disk, const Disk::Path& folder, wire::Generation::State state)
    : state_(std::move(state)),
      stream_(state_.file().id()),
      file_(disk.create(state_path(folder, state_.file()))) {
  skip_finished_parts();
}

void StateWriter::skip_finished_parts() {
  for (; part_ < state_.parts_size() && offset_ == state_.parts(part_).size(); ++part_) offset_ = 0;
}

void StateWriter::append(std::uint32_t part, std::uint64_t offset,
                         std::span<const std::byte> chunk) {
  const std::uint64_t left = part_ < state_.parts_size() ? state_.parts(part_).size() - offset_ : 0;
  if (std::cmp_not_equal(part, part_) || offset != offset_ || chunk.size() > left ||
      (chunk.size() < left && chunk.size() % 8 != 0)) {
    fail(Code::protocol_error, "a chunk of the state is out of order");
  }
  std::ranges::copy(chunk, stream_.add(chunk.size()));
  const Bytes pages = stream_.drain();
  file_->append(pages.span());
  // Advance only now, so that no later chunk is accepted after a failed write.
  written_ += pages.size();
  offset_ += chunk.size();
  skip_finished_parts();
}

std::uint64_t StateWriter::finish() {
  if (part_ != state_.parts_size()) fail(Code::protocol_error, "the state is incomplete");
  const Bytes rest = stream_.finish();
  file_->append(rest.span());
  file_->sync();
  return written_ + rest.size();
}

StateFile::StateFile(Disk& disk, const Disk::Path& folder, const wire::Generation::State& state)
    : CheckpointFile(disk, state_path(folder, state.file()), state.file(), ReadAhead::on) {
  std::uint64_t position = first_part_position;
  for (const wire::Generation::State::Part& part : state.parts()) {
    if (part.size() > size() - position)
      throw_about_file({Code::damaged, "it is shorter than the parts that the manifest lists"});
    parts_.push_back({part.name(), position, part.size()});
    position += (part.size() + 7) / 8 * 8;
  }
  expect_one_pass();
}

std::span<const std::byte> StateFile::read(std::uint32_t part, std::uint64_t offset,
                                           std::uint64_t count) const {
  if (part >= parts_.size() || offset > parts_[part].size || count > parts_[part].size - offset)
    fail(Code::protocol_error, "the state has no such range");
  return array<std::byte>(parts_[part].position + offset, count);
}

UserState StateFile::read_all() const {
  UserState state;
  for (const Part& part : parts_) {
    const auto bytes = array<char>(part.position, part.size);
    state[part.name].assign(bytes.data(), bytes.size());
  }
  return state;
}

}  // namespace shardwire
