#pragma once

#include <map>
#include <set>
#include <string>

#include "transport/in_process_listeners.hpp"

namespace shardwire {

class Simulation;
class SimLink;

/// A simulated process. Its loops and links all freeze, thaw and die together.
struct SimNode {
  std::string name;
  bool frozen = false;
  bool dead = false;
};

/// A frame that was sent. Until it leaves, a test can delay it, and with it all later frames.
struct SimMessage {
  std::string from;
  std::string to;
  Frame frame;  ///< The parts are cleared when the message leaves.
  Time sent;
  Time leaves;  ///< The earliest time at which it may leave.
  bool left = false;
  std::weak_ptr<SimLink> link;
};

/// The links between simulated nodes, with fault injection. They behave like TCP: frames are
/// encoded, read from the sender's memory incrementally, and arrive in order, in pieces of random
/// size and after random delays. Use the network only between the simulation's events.
class Network {
 public:
  explicit Network(Simulation& simulation) : simulation_(simulation) {}

  std::unique_ptr<Broker> make_broker(Loop& loop, const std::shared_ptr<SimNode>& node);

  /// Called with each frame as it is sent.
  std::function<void(const std::shared_ptr<SimMessage>&)> tap;

  /// Lets a message leave at another time, which may be `never`.
  static void reschedule(SimMessage& message, Time leaves);
  /// Loses the message and those behind it, by resetting its link.
  static void drop(const SimMessage& message);
  /// Sends a frame over the newest link between two nodes. False if there is none.
  bool inject(const std::string& from, const std::string& to, const Frame& frame);

  /// Breaks the links between two nodes, losing frames in flight. An empty name matches any node.
  void reset(const std::string& a, const std::string& b);
  /// Nothing passes between the two, and nothing is lost, until `heal`.
  void partition(const std::string& a, const std::string& b) {
    block(a, b);
    block(b, a);
  }
  /// As `partition`, in one direction.
  void block(const std::string& from, const std::string& to) { partitions_.emplace(from, to); }
  void heal();
  /// The existing links between the two nodes silently drop all packets for good. New links work.
  void blackhole(const std::string& a, const std::string& b);
  /// Call after a node has thawed.
  void resume();

 private:
  friend class SimLink;

  void add(const std::shared_ptr<SimLink>& link);
  std::vector<std::shared_ptr<SimLink>> links();
  bool separates(const std::string& from, const std::string& to) const;

  Simulation& simulation_;
  InProcessListeners listeners_;
  std::map<const Loop*, std::shared_ptr<SimNode>> nodes_;
  std::vector<std::weak_ptr<SimLink>> links_;
  std::set<std::pair<std::string, std::string>> partitions_;
};

}  // namespace shardwire
