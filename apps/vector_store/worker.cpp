// Runs alone, or as the workers of a job:
//
//     shardwire run --servers 2 --workers 2 --server-program ./store_server -- ./store_worker
#include <iostream>

#include "store.hpp"

int main() try {
  const auto worker = shardwire::join({}, vector_store::extensions()).value();
  const vector_store::Store store(worker);
  (void)store.push({1, 2}, {{1}, {1, 2, 3}});
  worker.barrier("pushed").wait().value();
  for (const vector_store::Vector& vector : store.pull({2, 1})) {
    for (const float value : vector) std::cout << value << ' ';
    std::cout << "| ";
  }
  std::cout << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
