// rdma-core, loaded when it is first needed, so that a program runs on hosts that lack it.
#pragma once

#include <shardwire/status.hpp>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

// Data-path calls are not listed: they are inline and dispatch through the device's function table.
#define SHARDWIRE_IBV_CALLS(CALL) \
  CALL(ack_cq_events)             \
  CALL(alloc_pd)                  \
  CALL(create_comp_channel)       \
  CALL(create_cq)                 \
  CALL(create_srq)                \
  CALL(dealloc_pd)                \
  CALL(dereg_mr)                  \
  CALL(destroy_comp_channel)      \
  CALL(destroy_cq)                \
  CALL(destroy_srq)               \
  CALL(fork_init)                 \
  CALL(get_cq_event)              \
  CALL(modify_qp)                 \
  CALL(query_device)              \
  CALL(query_port)                \
  CALL(reg_mr)                    \
  CALL(wc_status_str)

#define SHARDWIRE_RDMA_CALLS(CALL) \
  CALL(accept)                     \
  CALL(ack_cm_event)               \
  CALL(bind_addr)                  \
  CALL(connect)                    \
  CALL(create_event_channel)       \
  CALL(create_id)                  \
  CALL(create_qp)                  \
  CALL(destroy_event_channel)      \
  CALL(destroy_id)                 \
  CALL(destroy_qp)                 \
  CALL(disconnect)                 \
  CALL(event_str)                  \
  CALL(get_cm_event)               \
  CALL(listen)                     \
  CALL(migrate_id)                 \
  CALL(reject)                     \
  CALL(resolve_addr)               \
  CALL(resolve_route)              \
  CALL(set_option)

namespace shardwire::rdma {

/// Pointers to the functions of libibverbs and librdmacm, without the `ibv_` or `rdma_` prefix.
struct Verbs {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHARDWIRE_DECLARE(name) decltype(&ibv_##name) name;
  SHARDWIRE_IBV_CALLS(SHARDWIRE_DECLARE)
#undef SHARDWIRE_DECLARE
#define SHARDWIRE_DECLARE(name) decltype(&rdma_##name) name;
  SHARDWIRE_RDMA_CALLS(SHARDWIRE_DECLARE)
#undef SHARDWIRE_DECLARE
  // NOLINTEND(bugprone-macro-parentheses)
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
