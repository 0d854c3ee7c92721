#include <shardwire/shardwire.hpp>

#include <iostream>
#include <vector>

namespace sw = shardwire;

int main() try {
  const std::vector<sw::Key> keys{7, 42, 7};
  const std::vector<float> gradients(keys.size() * 64, 1.0F);

  sw::Worker worker = sw::join().value();
  const sw::Table items = worker
                              .table({.name = "items",
                                      .dim = 64,
                                      .optimizer = sw::Adagrad{.lr = 0.05F},
                                      .init = sw::Normal{.std = 0.01F}})
                              .value();

  sw::Slots rows = worker.slots(keys.size(), 64).value();
  const sw::Rpc rpc = items.pull(keys, rows);
  sw::Status status = rpc.wait();
  if (status.ok()) status = items.update(keys, gradients).wait();
  if (status.ok()) status = worker.barrier("epoch").wait();

  std::cout << status << ", " << items.count().value() << " rows\n";
  return worker.close().ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
