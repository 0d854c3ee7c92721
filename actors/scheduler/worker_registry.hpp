#pragma once

#include <set>

#include "transport/delivery/endpoint.hpp"

namespace shardwire {

/// Tells workers that use collectives, or each other's services, where the others listen and which
/// are gone. A job that uses neither costs it no message.
class WorkerRegistry {
 public:
  explicit WorkerRegistry(Endpoint& endpoint) : endpoint_(endpoint) {}

  /// From now on that worker gets all news.
  void announce(std::uint32_t rank, const ReturnAddress& from, const wire::Addresses& offer);
  /// Answers once that rank has announced itself, or is gone.
  void find(std::uint32_t rank, const ReturnAddress& from);

  /// The same for a caller of its services, but refuses at once if it has none.
  void find_host(std::uint32_t rank, const ReturnAddress& from);
  void note_services(std::uint32_t rank, PeerId peer, bool has_any);
  /// Has callers let go of a dead worker's services, and the others' services shut it out.
  void on_death(std::uint32_t rank, std::uint64_t incarnation, const Status& cause);

  /// The ranks that have been replaced, and how often.
  wire::Directory replacements() const;

  void on_admitted(std::uint32_t rank);
  void on_gone(std::uint32_t rank, PeerId peer, const Status& cause, const wire::Leave& leave);

 private:
  void answer(std::uint32_t rank, const ReturnAddress& to);
  void publish(std::uint32_t rank);

  Endpoint& endpoint_;
  std::map<std::uint32_t, wire::Addresses> offers_;
  std::map<std::uint32_t, wire::WorkerNews> news_;
  std::map<std::uint32_t, std::vector<ReturnAddress>> seekers_;
  std::set<PeerId> readers_;
  std::map<std::uint32_t, PeerId> hosts_;  // The workers that have services.
  std::set<PeerId> callers_;
};

}  // namespace shardwire
