#include "compat/msprobe/first_difference.h"

#include <algorithm>
#include <deque>
#include <set>

#include "base/format.h"
#include "base/output_file.h"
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

// Gives every communication a group. The keys are ranks.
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

// The outputs of these calls show memory that nobody has written yet.
bool IsPassedOver(const Operator& op) {
  if (op.kind != OpKind::kCall) return false;
  return Contains(op.name, "Torch.empty") || Contains(op.name, "Torch.fill") || Contains(op.name, "Tensor.__setitem__");
}

}  // namespace

void FirstDifference::AddRank(const Run& run, int64_t rank, const std::vector<uint8_t>& differs,
                              const std::function<Json(const Operator&)>& describe) {
  Stretches& stretches = stretches_[rank] = Stretches(1);
  std::vector<Communication>& communications = communications_[rank];
  size_t position = 0;
  for (size_t index = 0; index < run.ops.size(); ++index) {
    const Operator& op = run.ops[index];
    if (IsPassedOver(op)) continue;
    const bool communicates = op.Has(Trait::kCommunicates);
    const bool in_first_stretch = communications.empty();
    if (differs[index] != 0 && !stretches.back()) {
      const Suspect suspect{rank, std::string(op.name), describe(op), in_first_stretch ? 0 : position};
      stretches.back() = suspect;
      if (in_first_stretch && !communicates) before_communication_.push_back(suspect);
    }
    position = communicates ? 0 : position + 1;
    if (!communicates) continue;
    communications.push_back(CommunicationOf(run, op, communications.size()));
    stretches.emplace_back();
  }
}

std::vector<Suspect> FirstDifference::Find() && {
  if (!before_communication_.empty()) return std::move(before_communication_);
  std::vector<Suspect> suspects = AmongCommunications();
  if (!suspects.empty()) return suspects;
  for (auto& [rank, stretches] : stretches_) {
    if (std::optional<Suspect>& last = stretches.back()) suspects.push_back(std::move(*last));
  }
  return suspects;
}

std::vector<Suspect> FirstDifference::AmongCommunications() {
  LinkCommunications(communications_);
  std::set<size_t> groups;
  for (const auto& [rank, calls] : communications_) {
    const Stretches& stretches = stretches_[rank];
    const Communication* lowest = nullptr;
    for (size_t i = 0; i < calls.size(); ++i) {
      if (stretches[i] && (lowest == nullptr || calls[i].layer < lowest->layer)) lowest = &calls[i];
    }
    if (lowest != nullptr) groups.insert(lowest->group);
  }
  std::map<std::pair<size_t, size_t>, std::vector<Suspect>> by_time;
  for (const auto& [rank, calls] : communications_) {
    for (size_t i = 0; i < calls.size(); ++i) {
      const std::optional<Suspect>& suspect = stretches_[rank][i];
      if (suspect && groups.contains(calls[i].group)) by_time[{calls[i].layer, suspect->position}].push_back(*suspect);
    }
  }
  return by_time.empty() ? std::vector<Suspect>() : std::move(by_time.begin()->second);
}

void WriteSuspects(const std::vector<Suspect>& suspects, const Path& path) {
  std::map<int64_t, Json> by_rank;
  for (const Suspect& suspect : suspects)
    by_rank.try_emplace(suspect.rank, Json::List()).first->second.Append(suspect.json);
  Json ranks = Json::Object({});
  for (const auto& [rank, list] : by_rank) ranks.Add(Format("rank_{}", rank), list);
  OutputFile file(path);
  file.Write(ranks.Spaced(2) + "\n");
  file.Commit();
}

}  // namespace opdiff::msprobe
