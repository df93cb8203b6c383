#include "compat/msprobe/overflow_check.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/format.h"
#include "base/output_file.h"
#include "formats/text/json_members.h"

namespace opdiff::msprobe {
namespace {

bool HasAnomaly(const Operator& op, Role role) {
  return std::ranges::any_of(op.values, [&](const Value& value) {
    return value.role == role && !(std::isfinite(value.statistics[kMax].Number().value_or(0)) &&
                                   std::isfinite(value.statistics[kMin].Number().value_or(0)));
  });
}

Json Copied(const JsonNode& node) {
  if (node.kind == JsonNode::Kind::kLeaf) {
    if (node.Is(JsonType::kNull)) return {};
    if (node.Is(JsonType::kBool)) return node.leaf.integer != 0;
    if (node.Is(JsonType::kString)) return node.leaf.text;
    if (node.Is(JsonType::kInteger)) return node.leaf.integer;
    const double number = node.leaf.real;
    return std::isfinite(number) ? Json(number)
                                 : Json::Raw(std::isnan(number) ? "NaN"
                                             : number > 0       ? "Infinity"
                                                                : "-Infinity");
  }
  Json copy = node.IsObject() ? Json::Object({}) : Json::List();
  for (const JsonNode& child : node) node.IsObject() ? copy.Add(child.key, Copied(child)) : copy.Append(Copied(child));
  return copy;
}

// A run keeps only what it needs of a record, so the few that are named are read again.
Json RecordOf(const RunPlace& place, std::string_view name, std::string_view records_key) {
  Json record;
  const auto take = [&](const JsonNode& node) {
    if (node.key == name) record = Copied(node);
  };
  ReadJsonMembers(File(place.path), {[](const JsonNode&) {}, records_key, take});
  return record;
}

// The file has the record first, and that is filled in once the search is over.
Json ContextOf(const Run& run, const Operator& op) {
  std::vector<std::string_view> chain = {op.name};
  for (const Operator* at = &op; at != nullptr && !at->parent_name.empty();
       at = at->parent == kNoIndex ? nullptr : &run.ops[at->parent])
    chain.insert(chain.begin(), at->parent_name);
  const Json stack =
      op.call_site == kNoIndex ? Json::Object({}) : Json::Each(run.call_sites[op.call_site], std::mem_fn(&Frame::text));
  return Json::Object({{"construct_info", Json::Each(chain)}, {"stack_info", stack}});
}

}  // namespace

OverflowOutcome CheckOverflow(const OverflowCheckFlags& flags, WorkerPool& pool, Progress* progress) {
  const Source source = FindRuns(flags.input);
  if (source.traits.naming != Naming::kCalls)
    Fail("{}: is no dump of PyTorch or MindSpore; give a step's folder, such as dump/step0", flags.input.native());
  if (source.runs.front().id.step != source.runs.back().id.step)
    Fail("{}: holds several steps; give one step's folder, such as {}/step0", flags.input.native(),
         flags.input.native());
  CheckOutputFolder(flags.output);
  OverflowOutcome outcome{.failures = source.gaps};
  FirstDifference search;
  for (const RunPlace& place : source.runs) {
    try {
      const Run run = source.reader->Read(place, {}, pool, progress);
      outcome.failures.insert(outcome.failures.end(), run.gaps.begin(), run.gaps.end());
      std::vector<uint8_t> anomalous(run.ops.size());
      std::ranges::transform(run.ops, anomalous.begin(), [](const Operator& op) {
        return HasAnomaly(op, Role::kOutput) && !HasAnomaly(op, Role::kInput);
      });
      search.AddRank(run, place.id.rank.value_or(0), anomalous, [&](const Operator& op) { return ContextOf(run, op); });
    } catch (const Error& error) {
      outcome.failures.emplace_back(error.what());
    }
  }
  outcome.suspects = std::move(search).Find();
  if (outcome.suspects.empty()) return outcome;
  const std::string_view records_key = source.traits.index_name == "recording.json" ? "records" : "data";
  for (Suspect& suspect : outcome.suspects) {
    const RunPlace& place =
        *std::ranges::find(source.runs, suspect.rank, [](const RunPlace& run) { return run.id.rank.value_or(0); });
    const std::string head =
        Json::Object({{"op_name", suspect.name}, {"data_info", RecordOf(place, suspect.name, records_key)}}).text();
    suspect.json = Json::Raw(Format("{},{}", head.substr(0, head.size() - 1), suspect.json.text().substr(1)));
  }
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  outcome.path = flags.output / Format("anomaly_analyze_{}.json", now.count());
  WriteSuspects(outcome.suspects, outcome.path);
  return outcome;
}

}  // namespace opdiff::msprobe
