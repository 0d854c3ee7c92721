#include "transport/rdma/verbs.hpp"

#include <dlfcn.h>

#include "proto/failure.hpp"

namespace shardwire::rdma {
namespace {

void* require_loaded(void* handle) {
  if (handle != nullptr) return handle;
  throw Error(failure(Code::system_error, "{}; install rdma-core", dlerror()));
}

Verbs load() {
  void* ibv = require_loaded(dlopen("libibverbs.so.1", RTLD_NOW));
  void* rdma = require_loaded(dlopen("librdmacm.so.1", RTLD_NOW));
  Verbs all{};
#define SHARDWIRE_FIND(library, name) \
  all.name =                          \
      reinterpret_cast<decltype(all.name)>(require_loaded(dlsym(library, #library "_" #name)));
#define SHARDWIRE_FIND_IBV(name) SHARDWIRE_FIND(ibv, name)
#define SHARDWIRE_FIND_RDMA(name) SHARDWIRE_FIND(rdma, name)
  SHARDWIRE_IBV_CALLS(SHARDWIRE_FIND_IBV)
  SHARDWIRE_RDMA_CALLS(SHARDWIRE_FIND_RDMA)
  // We register only shared memory, which is safe across a fork. This call protects the driver's
  // queues on kernels before 5.12. It fails if the program used verbs first, which we ignore.
  all.fork_init();
  return all;
}

}  // namespace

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
