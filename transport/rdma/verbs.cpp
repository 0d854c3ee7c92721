#include "transport/rdma/verbs.hpp"

#include <dlfcn.h>

#include "proto/failure.hpp"

namespace shardwire::rdma {
namespace {

void* require_loaded(void* handle) {
  if (handle != nullptr) return handle;
  fail(Code::system_error, "{}; install rdma-core", dlerror());
}

Verbs load() {
  Verbs all;
  // We register only shared memory, which is safe across a fork. This call protects the driver's
  // queues on kernels before 5.12. It fails if the program used verbs first, which we ignore.
  all.fork_init();
  return all;
}

}  // namespace

void* load_library(const char* name) { return require_loaded(dlopen(name, RTLD_NOW)); }
void* find_symbol(void* library, const char* name) { return require_loaded(dlsym(library, name)); }

const Verbs& verbs() {
  static const Verbs loaded = load();
  return loaded;
}

void require(bool ok, const char* call) {
  if (!ok) throw Error(system_failure(call));
}

void require_posted(int error, const char* call) {
  if (error != 0) throw Error({Code::unreachable, system_failure(call, error).message()});
}

ibv_port_attr query_port(const rdma_cm_id& id) {
  ibv_port_attr port{};
  verbs().query_port(id.verbs, id.port_num, reinterpret_cast<_compat_ibv_port_attr*>(&port));
  return port;
}

}  // namespace shardwire::rdma
