// The C++ side of from_python.py. For each line of input, it pulls every batch of keys in a file
// from the table "rows", and prints the median microseconds.
#include <shardwire/shardwire.hpp>

#include <fstream>
#include <iostream>

#include "../race.hpp"
#include "suite.hpp"

namespace shardwire::bench::pull {

void run(const std::filesystem::path& keys_file, std::size_t batch) {
  std::vector<Key> keys(std::filesystem::file_size(keys_file) / sizeof(Key));
  std::ifstream(keys_file, std::ios::binary)
      .read(reinterpret_cast<char*>(keys.data()), std::ssize(std::as_bytes(std::span(keys))));
  const Worker worker = join().value();
  const Table table = worker.find_table("rows").value();
  Slots rows = worker.slots(batch, table.definition().dim).value();
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<double> times;
    for (std::span<const Key> rest = keys; rest.size() >= batch; rest = rest.subspan(batch)) {
      times.push_back(time_us([&] { table.pull(rest.first(batch), rows).wait().value(); }));
    }
    std::cout << quantile(times, 0.5) << '\n' << std::flush;
  }
}

}  // namespace shardwire::bench::pull
