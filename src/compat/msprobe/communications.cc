#include "compat/msprobe/communications.h"

#include <algorithm>
#include <deque>

#include "base/text.h"

namespace opdiff::msprobe {
namespace {

using Words = std::initializer_list<std::string_view>;

// "isend" for "irecv", and the reverse. Any other API is its own.
std::string Counterpart(std::string api) {
  if (const size_t send = api.find("send"); send != std::string::npos) return api.replace(send, 4, "recv");
  if (const size_t receive = api.find("recv"); receive != std::string::npos) return api.replace(receive, 4, "send");
  return api;
}

bool IsPointToPoint(std::string_view api) {
  return IsOneOf(api, {"send", "recv", "isend", "irecv", "send_object_list", "recv_object_list"});
}

// The communications of one rank that no lower rank has taken.
class Waiting {
 public:
  explicit Waiting(std::vector<Communication>& all) {
    for (Communication& call : all) queues_[{call.api, call.direction}][call.peers].push_back(&call);
  }

  // The first that can answer a call on a lower rank.
  Communication* Take(const std::string& api, Direction direction, int64_t caller) {
    const auto by_peers = queues_.find({api, direction});
    if (by_peers == queues_.end()) return nullptr;
    const bool needs_peer = IsPointToPoint(api) || IsOneOf(api, {"broadcast", "scatter", "gather"});
    std::deque<Communication*>* first = nullptr;
    for (auto& [peers, queue] : by_peers->second) {
      const bool fits = peers.empty() ? !needs_peer : std::ranges::binary_search(peers, caller);
      if (fits && !queue.empty() && (first == nullptr || queue.front() < first->front())) first = &queue;
    }
    if (first == nullptr) return nullptr;
    Communication* taken = first->front();
    first->pop_front();
    return taken;
  }

 private:
  std::map<std::pair<std::string, Direction>, std::map<std::vector<int64_t>, std::deque<Communication*>>> queues_;
};

}  // namespace

Communication CommunicationOf(const Run& run, const Operator& op, size_t layer) {
  Communication call{.api = std::string(op.type.substr(op.type.rfind('.') + 1)), .layer = layer};
  const bool point_to_point = IsPointToPoint(call.api);
  for (const Value& value : op.values) {
    if (value.role != Role::kInput) continue;
    if (value.slot == "src" || value.slot == "dst") {
      call.direction = value.slot == "src" ? Direction::kReceives : Direction::kSends;
    }
    // The group of a send holds more ranks than it reaches, and its second argument is the one that it does.
    if (IsOneOf(value.slot, {"src", "dst", point_to_point ? "1" : "group"})) AddRanks(value.scalar, call.peers);
    if (const auto found = run.transfers.find(value.id); found != run.transfers.end())
      AddRanks(found->second.peer, call.peers);
  }
  if (point_to_point) call.direction = Contains(call.api, "send") ? Direction::kSends : Direction::kReceives;
  std::ranges::sort(call.peers);
  return call;
}

void LinkCommunications(std::map<int64_t, std::vector<Communication>>& ranks) {
  std::map<int64_t, Waiting> waiting;
  for (auto& [rank, calls] : ranks) waiting.emplace(rank, calls);
  size_t groups = 0;
  for (auto& [rank, calls] : ranks) {
    for (Communication& call : calls) {
      if (call.group != 0) continue;
      call.group = ++groups;
      const std::string api = IsPointToPoint(call.api) ? Counterpart(call.api) : call.api;
      const auto direction = static_cast<Direction>(-static_cast<int>(call.direction));
      for (auto peer = waiting.upper_bound(rank); peer != waiting.end(); ++peer) {
        if (!call.peers.empty() && !std::ranges::binary_search(call.peers, peer->first)) continue;
        if (Communication* answer = peer->second.Take(api, direction, rank)) {
          answer->layer = call.layer;
          answer->group = call.group;
        }
      }
    }
  }
}

}  // namespace opdiff::msprobe
