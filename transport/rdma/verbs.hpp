// rdma-core, loaded when it is first needed, so that a program runs on hosts that lack it.
#pragma once

#include <shardwire/status.hpp>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

namespace shardwire::rdma {

/// These throw `Error` if the library or the symbol is missing.
void* load_library(const char* name);
void* find_symbol(void* library, const char* name);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARDWIRE_IMPORT(library, name) \
  decltype(&library##_##name) name =    \
      reinterpret_cast<decltype(name)>(find_symbol(library, #library "_" #name))
// NOLINTEND(bugprone-macro-parentheses)

/// Pointers to the functions of libibverbs and librdmacm, without the `ibv_` or `rdma_` prefix.
/// Data-path calls are not listed: they are inline and go through the device's function table.
struct Verbs {
  void* ibv = load_library("libibverbs.so.1");
  void* rdma = load_library("librdmacm.so.1");

  SHARDWIRE_IMPORT(ibv, ack_cq_events);
  SHARDWIRE_IMPORT(ibv, alloc_pd);
  SHARDWIRE_IMPORT(ibv, create_comp_channel);
  SHARDWIRE_IMPORT(ibv, create_cq);
  SHARDWIRE_IMPORT(ibv, create_srq);
  SHARDWIRE_IMPORT(ibv, dealloc_pd);
  SHARDWIRE_IMPORT(ibv, dereg_mr);
  SHARDWIRE_IMPORT(ibv, destroy_comp_channel);
  SHARDWIRE_IMPORT(ibv, destroy_cq);
  SHARDWIRE_IMPORT(ibv, destroy_srq);
  SHARDWIRE_IMPORT(ibv, fork_init);
  SHARDWIRE_IMPORT(ibv, get_cq_event);
  SHARDWIRE_IMPORT(ibv, modify_qp);
  SHARDWIRE_IMPORT(ibv, query_device);
  SHARDWIRE_IMPORT(ibv, query_port);
  SHARDWIRE_IMPORT(ibv, reg_mr);
  SHARDWIRE_IMPORT(ibv, wc_status_str);

  SHARDWIRE_IMPORT(rdma, accept);
  SHARDWIRE_IMPORT(rdma, ack_cm_event);
  SHARDWIRE_IMPORT(rdma, bind_addr);
  SHARDWIRE_IMPORT(rdma, connect);
  SHARDWIRE_IMPORT(rdma, create_event_channel);
  SHARDWIRE_IMPORT(rdma, create_id);
  SHARDWIRE_IMPORT(rdma, create_qp);
  SHARDWIRE_IMPORT(rdma, destroy_event_channel);
  SHARDWIRE_IMPORT(rdma, destroy_id);
  SHARDWIRE_IMPORT(rdma, destroy_qp);
  SHARDWIRE_IMPORT(rdma, disconnect);
  SHARDWIRE_IMPORT(rdma, event_str);
  SHARDWIRE_IMPORT(rdma, get_cm_event);
  SHARDWIRE_IMPORT(rdma, listen);
  SHARDWIRE_IMPORT(rdma, migrate_id);
  SHARDWIRE_IMPORT(rdma, reject);
  SHARDWIRE_IMPORT(rdma, resolve_addr);
  SHARDWIRE_IMPORT(rdma, resolve_route);
  SHARDWIRE_IMPORT(rdma, set_option);
};

/// Throws `Error` if rdma-core is not installed.
const Verbs& verbs();

/// Throws `Error`, with `errno`, unless `ok`.
void require(bool ok, const char* call);

/// Checks the result (0 or an `errno` value) of a call on a link's queues. Throws `unreachable`.
void require_posted(int error, const char* call);

/// All zeros if the port cannot be queried.
ibv_port_attr query_port(const rdma_cm_id& id);

struct Release {
  void operator()(ibv_pd* handle) const { verbs().dealloc_pd(handle); }
  void operator()(ibv_mr* handle) const { verbs().dereg_mr(handle); }
  void operator()(ibv_cq* handle) const { verbs().destroy_cq(handle); }
  void operator()(ibv_srq* handle) const { verbs().destroy_srq(handle); }
  void operator()(ibv_comp_channel* handle) const { verbs().destroy_comp_channel(handle); }
  void operator()(rdma_cm_id* handle) const { verbs().destroy_id(handle); }
  void operator()(rdma_event_channel* handle) const { verbs().destroy_event_channel(handle); }
};

template <class T>
using Owned = std::unique_ptr<T, Release>;

/// Takes ownership of the object that `call` created. Throws `Error` if `made` is null.
template <class T>
Owned<T> own(T* made, const char* call) {
  require(made != nullptr, call);
  return Owned<T>(made);
}

}  // namespace shardwire::rdma
