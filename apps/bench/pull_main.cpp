// The C++ side of from_python.py. For each line of input, it pulls every batch of keys in a file
// from the table "rows", and prints the median microseconds.
#include <shardwire/shardwire.hpp>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <fstream>
#include <iostream>

#include "workload.hpp"

int main(int argc, char** argv) try {
  using namespace shardwire;
  std::string path;
  std::size_t batch = 0;
  CLI::App app("Times pulls for from_python.py");
  app.add_option("keys", path)->required()->check(CLI::ExistingFile);
  app.add_option("batch", batch)->required()->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  std::vector<Key> keys(std::filesystem::file_size(path) / sizeof(Key));
  std::ifstream(path, std::ios::binary)
      .read(reinterpret_cast<char*>(keys.data()), std::ssize(std::as_bytes(std::span(keys))));
  const Worker worker = join().value();
  const Table table = worker.find_table("rows").value();
  Slots rows = worker.slots(batch, table.definition().dim).value();
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<double> times;
    for (std::span<const Key> rest = keys; rest.size() >= batch; rest = rest.subspan(batch)) {
      times.push_back(bench::time_us([&] { table.pull(rest.first(batch), rows).wait().value(); }));
    }
    std::cout << bench::quantile(times, 0.5) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
