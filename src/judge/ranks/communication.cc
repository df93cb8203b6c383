#include "judge/ranks/communication.h"

#include <algorithm>

#include "base/text.h"

namespace opdiff {
namespace {

Route RouteOf(std::string_view api) {
  if (Contains(api, "send")) return Route::kSend;
  if (Contains(api, "recv")) return Route::kReceive;
  if (api.starts_with("broadcast") || api.starts_with("scatter")) return Route::kFromRoot;
  return api == "reduce" || api.starts_with("gather") ? Route::kToRoot : Route::kAmongAll;
}

bool IsFirstArgument(const Value& value) { return value.slot == "0" || value.slot.starts_with("0."); }

// Those that have a tensor for the result as well as one for the data take the former first, but for gather.
std::vector<const Value*> SentValues(const Operator& op, std::string_view api) {
  std::vector<const Value*> sent;
  for (const Value& value : op.values) {
    if (value.role == Role::kInput && value.IsTensor()) sent.push_back(&value);
  }
  const auto is_buffer = [&](const Value* value) {
    if (api == "gather") return value->slot.starts_with("1.") || value->slot.starts_with("gather_list");
    return IsFirstArgument(*value) || value->slot.starts_with("output") || value->slot.starts_with("tensor_list");
  };
  if (!std::ranges::all_of(sent, is_buffer)) std::erase_if(sent, is_buffer);
  return sent;
}

// The outputs of a call that works in place repeat all its arguments.
std::vector<const Value*> ReceivedValues(const Operator& op) {
  std::vector<const Value*> received;
  for (const Value& value : op.values) {
    if (value.role == Role::kOutput && value.IsTensor() && (IsFirstArgument(value) || value.slot.empty()))
      received.push_back(&value);
  }
  return received;
}

void ReadArguments(const Operator& op, Communication& communication) {
  Channel& channel = communication.channel;
  const bool takes_list = channel.api.starts_with("gather") || channel.api.starts_with("scatter");
  if (takes_list) channel.peer = 0;
  for (const Value& value : op.values) {
    if (value.role != Role::kInput) continue;
    const Scalar::Type type = value.scalar.type();
    if (value.slot == "group" || Contains(value.signature->type, "ProcessGroup")) {
      if (type == Scalar::Type::kList) communication.group = &value;
      // MindSpore gives a group's name. Its members are the ranks that use it.
      if (type == Scalar::Type::kText) channel.api.append(" ").append(value.scalar.text());
    }
    if (type != Scalar::Type::kInteger || channel.route == Route::kAmongAll) continue;
    const bool in_group = value.slot == "group_src" || value.slot == "group_dst";
    if (in_group || value.slot == "src" || value.slot == "dst" || value.slot == (takes_list ? "2" : "1")) {
      channel.peer = value.scalar.integer();
      communication.peer_in_group = in_group;
    }
  }
}

// The outputs repeat the inputs, with what was received.
std::vector<Communication> BatchOf(const Run& run, const Operator& op) {
  std::vector<Communication> batch;
  for (const Value& value : op.values) {
    const auto found = run.transfers.find(value.id);
    if (value.role != Role::kInput || found == run.transfers.end()) continue;
    const auto& [operation, peer] = found->second;
    Communication& communication = batch.emplace_back();
    communication.channel.route = Contains(operation.text(), "send") ? Route::kSend : Route::kReceive;
    if (peer.type() == Scalar::Type::kInteger) communication.channel.peer = peer.integer();
    if (value.IsTensor()) communication.sent = {&value};
    if (const Value* after = op.Find(Role::kOutput, value.slot); after != nullptr && after->IsTensor())
      communication.received = {after};
  }
  return batch;
}

}  // namespace

void AddRanks(const Scalar& scalar, std::vector<int64_t>& ranks) {
  if (scalar.type() != Scalar::Type::kInteger && scalar.type() != Scalar::Type::kList) return;
  const std::string text = scalar.ToString();
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find_first_of("[, ]", start), text.size());
    if (const auto rank = ParseCount(std::string_view(text).substr(start, end - start))) ranks.push_back(*rank);
  }
}

std::vector<Communication> CommunicationsOf(const Run& run, const Operator& op) {
  if (op.kind != OpKind::kCall || op.phase != Phase::kForward || !op.Has(Trait::kCommunicates)) return {};
  const std::string api = PlainType(op.type.substr(op.type.rfind('.') + 1));
  if (api.starts_with("batch")) return BatchOf(run, op);
  Communication communication{
      .channel = {.api = api, .route = RouteOf(api)}, .sent = SentValues(op, api), .received = ReceivedValues(op)};
  ReadArguments(op, communication);
  return {std::move(communication)};
}

Channel WholeChannel(const Communication& communication) {
  Channel channel = communication.channel;
  if (communication.group != nullptr) AddRanks(communication.group->scalar, channel.group);
  if (communication.peer_in_group && static_cast<uint64_t>(channel.peer) < channel.group.size())
    channel.peer = channel.group[static_cast<size_t>(channel.peer)];
  std::ranges::sort(channel.group);
  if (channel.route == Route::kSend || channel.route == Route::kReceive) channel.group.clear();
  return channel;
}

}  // namespace opdiff
