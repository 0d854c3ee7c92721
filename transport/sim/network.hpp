#pragma once

#include <map>
#include <set>
#include <string>

#include "transport/in_process_listeners.hpp"

namespace shardwire {

class Simulation;
class SimLink;

/// A simulated process. Its loops and links all stop and go together.
struct SimNode {
  std::string name;
  bool frozen = false;
  bool dead = false;
};

/// A frame that was sent. Until it leaves, it can be held up, and holds up those behind it.
struct SimMessage {
  std::string from;
  std::string to;
  Frame frame;  ///< Loses its parts when it leaves.
  Time sent;
  Time leaves;  ///< At the earliest.
  bool left = false;
  std::weak_ptr<SimLink> link;
};

/// The links between simulated nodes, and what can go wrong with them. They behave like TCP:
/// frames are encoded, read from the sender's memory bit by bit, and arrive in order, in pieces of
/// random size and after random delays. Use it only between the simulation's events.
class Network {
 public:
  explicit Network(Simulation& simulation) : simulation_(simulation) {}

  std::unique_ptr<Broker> make_broker(Loop& loop, const std::shared_ptr<SimNode>& node);

  /// Sees each frame as it is sent.
  std::function<void(const std::shared_ptr<SimMessage>&)> tap;

  /// Lets a message leave at another time, which may be `never`.
  static void reschedule(SimMessage& message, Time leaves);
  /// Loses the message and those behind it, by resetting its link.
  static void drop(const SimMessage& message);
  /// Sends a frame over the newest link between two nodes. False if there is none.
  bool inject(const std::string& from, const std::string& to, const Frame& frame);

  /// Breaks the links between two nodes, and loses what is on them. An empty name means any node.
  void reset(const std::string& a, const std::string& b);
  /// Nothing passes between the two, and nothing is lost, until `heal`.
  void partition(const std::string& a, const std::string& b) {
    partitions_.insert(std::minmax(a, b));
  }
  void heal();
  /// The links that the two have now lose every packet for good, without breaking. New ones work.
  void blackhole(const std::string& a, const std::string& b);
  /// Call after a node has thawed.
  void resume();

 private:
  friend class SimLink;
  friend class SimBroker;

  void add(const std::shared_ptr<SimLink>& link);
  std::vector<std::shared_ptr<SimLink>> links();
  bool separates(const std::string& a, const std::string& b) const;

  Simulation& simulation_;
  InProcessListeners listeners_;
  std::map<const Loop*, std::shared_ptr<SimNode>> nodes_;
  std::vector<std::weak_ptr<SimLink>> links_;
  std::set<std::pair<std::string, std::string>> partitions_;
};

}  // namespace shardwire
