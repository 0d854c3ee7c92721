#include "training.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

namespace sw = shardwire;

namespace {

int resume(const sw::Worker& worker, const std::string& folder) {
  const sw::Result<sw::Loaded> loaded = worker.load(folder);
  const int step =
      loaded.status().code() == sw::Code::not_found ? 0 : std::stoi(loaded.value().blob);
  std::cout << "resumed at " << step << '\n' << std::flush;
  return step;
}

void report_paging(const char* phase, rusage& since) {
  rusage now{};
  getrusage(RUSAGE_SELF, &now);
  std::cout << phase << ": " << now.ru_majflt - since.ru_majflt << " major faults, "
            << (now.ru_inblock - since.ru_inblock) / 2048 << " MiB read\n"
            << std::flush;
  since = now;
}

}  // namespace

int train(const sw::Worker& worker, const std::string& folder, int steps) {
  constexpr std::size_t dim = 64;
  const sw::Table table =
      worker.table({.name = "items", .dim = dim, .optimizer = sw::Adam{}, .init = sw::Normal{}})
          .value();
  std::vector<sw::Key> keys(2000);
  sw::Slots rows = worker.slots(keys.size(), dim).value();
  for (int step = resume(worker, folder); step < steps;) try {
      std::mt19937_64 random(step);
      for (sw::Key& key : keys) key = random() % 10'000;
      table.pull(keys, rows).wait().value();
      table.update(keys, rows).wait().value();
      ++step;
      std::cout << "saving step " << step << ".\n" << std::flush;
      worker.save(folder, {.blob = std::to_string(step), .incremental = step % 3 != 0})
          .wait()
          .value();
    } catch (const sw::Error& error) {
      std::cout << error.what() << '\n';
      if (error.status().code() == sw::Code::system_error) throw;
      step = resume(worker, folder);
    }
  std::size_t digest = 0;
  for (sw::Cursor cursor; !cursor.done();) {
    const auto [batch_keys, batch_rows] = table.scan(cursor).value();
    for (std::size_t i = 0; i < batch_keys.size(); ++i) {
      const sw::View<const char> row = batch_rows.slice(i * dim, dim).as<const char>();
      digest += std::hash<std::string_view>()({row.data(), row.size()}) ^ batch_keys.span()[i];
    }
  }
  std::cout << "digest " << digest << '\n';
  return 0;
}

// Row k starts as k, and each step takes 1 from it, so the right outcome is known exactly.
int outgrow(const sw::Worker& worker, std::size_t mebibytes) {
  constexpr std::size_t dim = 256;
  constexpr std::size_t batch = 4096;
  const std::size_t count = (mebibytes << 20U) / (dim * sizeof(float));
  const sw::Table table = worker
                              .table({.name = "t",
                                      .dim = dim,
                                      .optimizer = sw::Sgd{.lr = 1},
                                      .storage = sw::Storage::files})
                              .value();
  std::vector<sw::Key> keys(batch);
  std::vector<float> rows(batch * dim);
  rusage usage{};
  for (sw::Key first = 0; first < count; first += batch) {
    std::iota(keys.begin(), keys.end(), first);
    for (std::size_t i = 0; i < batch; ++i)
      std::fill_n(&rows[i * dim], dim, static_cast<float>(keys[i]));
    table.put(keys, rows).wait().value();
  }
  report_paging("filling", usage);

  std::vector<std::uint8_t> steps(count);
  const auto is_right = [&](std::span<const sw::Key> batch_keys, const float* row) {
    return std::ranges::all_of(batch_keys, [&](sw::Key key) {
      const float* first = std::exchange(row, row + dim);
      return std::count(first, row, static_cast<float>(key) - static_cast<float>(steps[key])) ==
             dim;
    });
  };
  const std::vector<float> gradients(batch * dim, 1);
  std::mt19937_64 random(1);
  for (std::size_t step = 0; step < count / batch / 16; ++step) {
    for (sw::Key& key : keys) key = random() % count;
    table.pull(keys, rows).wait().value();
    if (!is_right(keys, rows.data())) return 1;
    table.update(keys, gradients).wait().value();
    for (const sw::Key key : keys) ++steps[key];
  }
  report_paging("training", usage);

  std::size_t seen = 0;
  for (sw::Cursor cursor; !cursor.done();) {
    const auto [batch_keys, batch_rows] = table.scan(cursor).value();
    if (!is_right(batch_keys.span(), batch_rows.data())) return 1;
    seen += batch_keys.size();
  }
  report_paging("scanning", usage);
  std::cout << seen << " rows are right\n";
  return seen == count ? 0 : 1;
}
