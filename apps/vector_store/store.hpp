// A store of float vectors of any lengths, as a keyed service. A push adds to a key's vector, and
// lengthens it if need be.
#pragma once

#include <shardwire/shardwire.hpp>

#include <store.pb.h>

#include <unordered_map>

namespace vector_store {

namespace sw = shardwire;

using Vector = std::vector<float>;

/// The server side: holds the vectors whose keys belong to one shard.
class Shard : public sw::Service<Request, Reply> {
 public:
  void on(const Request& request, const sw::ServerCall<Reply>& call) override {
    if (request.operation() != Request::PULL) {
      for (std::size_t i = 0; i < call.values().size(); ++i)
        add(call.values()[i].span_of<const float>(), vectors_[call.keys()[i]]);
    }
    Reply reply;
    reply.set_keys_held(vectors_.size());
    if (request.operation() == Request::PUSH) return call.answer(reply);

    std::vector<std::span<const float>> found(call.keys().size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (const auto it = vectors_.find(call.keys()[i]); it != vectors_.end())
        found[i] = it->second;
    }
    call.answer(reply, sw::Values::copy_of(found));
  }

 private:
  static void add(std::span<const float> delta, Vector& sum) {
    if (sum.size() < delta.size()) sum.resize(delta.size());
    for (std::size_t i = 0; i < delta.size(); ++i) sum[i] += delta[i];
  }

  std::unordered_map<sw::Key, Vector> vectors_;
};

inline sw::Extensions extensions() {
  return sw::Extensions().add_service<Shard>(sw::Role::server, "store");
}

/// The workers' side. A failure throws `sw::Error`.
class Store {
 public:
  using Keys = std::vector<sw::Key>;
  using Vectors = std::vector<Vector>;

  explicit Store(const sw::Worker& worker) : client_(worker.service<Request, Reply>("store")) {}

  sw::Rpc push(const Keys& keys, const Vectors& deltas) const {
    return start(Request::PUSH, keys, deltas);
  }
  Vectors pull(const Keys& keys) const { return await(start(Request::PULL, keys, {})); }
  Vectors push_pull(const Keys& keys, const Vectors& deltas) const {
    return await(start(Request::PUSH_PULL, keys, deltas));
  }

 private:
  sw::ServiceRpc<Reply> start(Request::Operation operation, const Keys& keys,
                              const Vectors& deltas) const {
    Request request;
    request.set_operation(operation);
    return client_.call_keyed(keys, request, sw::Values::copy_of(deltas),
                              {.read_only = operation == Request::PULL});
  }

  static Vectors await(const sw::ServiceRpc<Reply>& rpc) {
    rpc.wait().value();
    const sw::Values values = rpc.values();
    Vectors vectors(values.size());
    for (std::size_t i = 0; i < vectors.size(); ++i) {
      const std::span floats = values[i].span_of<const float>();
      vectors[i].assign(floats.begin(), floats.end());
    }
    return vectors;
  }

  sw::Client<Request, Reply> client_;
};

}  // namespace vector_store
