#include <iostream>

#include "store.hpp"

int main() try {
  shardwire::start_server({}, vector_store::extensions()).value().wait().value();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
