#pragma once

#include "storage/checkpoint/disk.hpp"

namespace shardwire {

/// Named byte strings in a folder, which change together and survive a crash at any point. Each
/// change is appended to one file, which is rewritten once it is mostly outdated. Calls block, and
/// throw `Error`. After a failure, open the folder again.
class Journal {
 public:
  using Entries = std::map<std::string, std::string>;

  /// Creates the folder if needed, and locks it until this is destroyed. Changes no entry.
  Journal(Disk& disk, Disk::Path folder);

  const Entries& entries() const { return entries_; }
  /// Returns once the changes are durable. An empty value erases its entry.
  void write(const Entries& changes);

 private:
  void read();
  void apply(const auto& changes);
  void rewrite();

  Disk& disk_;
  Disk::Path folder_;
  std::shared_ptr<void> lock_;
  Entries entries_;
  std::unique_ptr<Disk::File> file_;  // Null until the first write.
  std::size_t room_ = 0;              // How much may be appended before the next rewrite.
};

}  // namespace shardwire
