#include "compat/msprobe/consistent.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/text.h"
#include "match/mapping.h"
#include "run/operators.h"
#include "shard/assemble.h"
#include "tensor/views.h"

namespace opdiff::msprobe {
namespace {

using Group = std::vector<const Operator*>;
using Synonym = std::pair<std::string_view, std::string_view>;

// The parts of a fused layer are in the order of its columns.
constexpr Synonym kFsdpNames[] = {{"q_proj", "qkv_proj"},
                                  {"k_proj", "qkv_proj"},
                                  {"v_proj", "qkv_proj"},
                                  {"gate_proj", "gate_up_proj"},
                                  {"up_proj", "gate_up_proj"}};
constexpr Synonym kMegatronNames[] = {{"word_embeddings", "embed_tokens"}, {"self_attention", "self_attn"},
                                      {"linear_qkv", "qkv_proj"},          {"q_layernorm", "q_norm"},
                                      {"k_layernorm", "k_norm"},           {"core_attention", "attn"},
                                      {"linear_proj", "o_proj"},           {"router", "gate"},
                                      {"linear_fc1", "gate_up_proj"},      {"linear_fc2", "down_proj"}};

std::string_view LastPart(std::string_view path) { return path.substr(path.rfind('.') + 1); }

// Either side may keep its model, or some of it, in any of these.
bool IsShell(std::string_view part) {
  return IsOneOf(part, {"model", "module", "language_model", "transformer", "decoder", "embedding"});
}

// Gives "3 o_proj" for layers.3.self_attn.o_proj, since the two sides may give the block around it any name. Outside
// the layers it gives "-1 norm" for model.norm, and "-1 visual norm" for model.visual.norm.
std::string PlaceOf(const Operator& op, std::span<const Synonym> names) {
  if (op.kind != OpKind::kModule) return std::string(op.stem);
  std::vector<std::string_view> parts = Split(op.path, '.');
  std::erase_if(parts, [](std::string_view part) {
    return IsOneOf(part, {"_fsdp_wrapped_module", "_checkpoint_wrapped_module"});
  });
  if (parts.empty()) return "-1 ";
  const auto list = std::ranges::adjacent_find(
      parts, [](std::string_view name, std::string_view number) { return name == "layers" && ParseCount(number); });
  std::string place(list == parts.end() ? "-1" : list[1]);
  auto first = list == parts.end() ? std::find_if(parts.rbegin() + 1, parts.rend(), IsShell).base() : list + 2;
  if (list != parts.end() && parts.end() - first > 1) ++first;
  for (const std::string_view part : std::span(first, parts.end())) {
    const auto synonym = std::ranges::find(names, part, &Synonym::first);
    place.append(" ").append(synonym == names.end() ? part : synonym->second);
  }
  return place;
}

using Calls = std::map<std::pair<std::string, int64_t>, Group>;

// A trainer's calls are counted anew, without those that it repeats between its model's backward record and the next
// embedding.
Calls ForwardCalls(const Run& run, std::span<const Synonym> names, bool trains) {
  Calls calls;
  std::map<std::string_view, int64_t> counts;
  bool recomputes = false;
  for (const Operator& op : run.ops) {
    if (op.phase == Phase::kBackward && IsOneOf(op.type, {"Qwen2Model", "Qwen3Model", "Qwen3MoeModel", "GPTModel"}))
      recomputes = trains;
    if (!IsForward(op)) continue;
    recomputes = recomputes && !op.type.ends_with("Embedding");
    if (!recomputes) calls[{PlaceOf(op, names), trains ? counts[op.stem]++ : op.call}].push_back(&op);
  }
  return calls;
}

size_t JoinedAxis(const Value& value) { return value.role == Role::kParameter ? 0 : value.shape().size() - 1; }

// The parts of a fused layer all take the same inputs, so the first stands for them.
bool IsConcatenated(const Value& value) { return value.IsTensor() && value.role != Role::kInput; }

bool GoesWith(const Value& first, const Value& other) {
  if (first.role != other.role || first.slot != other.slot || first.dtype() != other.dtype()) return false;
  if (!IsConcatenated(first)) return first.shape() == other.shape() && first.scalar == other.scalar;
  Shape shape = other.shape();
  if (shape.empty() || shape.size() != first.shape().size()) return false;
  shape[JoinedAxis(first)] = first.shape()[JoinedAxis(first)];
  return shape == first.shape();
}

std::vector<const Value*> PartsOf(const Group& group, size_t position) {
  std::vector<const Value*> parts;
  for (const Operator* op : group) parts.push_back(&op->values[position]);
  return parts;
}

Shape JoinedShape(const std::vector<const Value*>& parts) {
  Shape shape = parts[0]->shape();
  for (size_t i = 1; i < parts.size() && IsConcatenated(*parts[0]); ++i)
    shape[JoinedAxis(*parts[0])] += parts[i]->shape()[JoinedAxis(*parts[0])];
  return shape;
}

bool CanJoin(const Group& group) {
  const auto fits = [&](const Operator* op) { return std::ranges::equal(group[0]->values, op->values, GoesWith); };
  bool can = std::ranges::all_of(group, fits);
  for (size_t i = 0; can && i < group[0]->values.size(); ++i)
    can = CountElements(JoinedShape(PartsOf(group, i))).has_value();
  return can;
}

// It is not compared, so an input that differs must not go unmentioned.
void WarnOfOtherInputs(const Group& group, Run& run) {
  for (const Operator* op : group) {
    const Value* own = FirstTensor(*op, Role::kInput);
    if (own == nullptr || own->statistics == FirstTensor(*group[0], Role::kInput)->statistics) continue;
    run.warnings.push_back(Format("{}: {} has another input than {}, and only the latter's is compared", run.origin,
                                  op->name, group[0]->name));
  }
}

Value JoinedValue(const std::vector<const Value*>& parts, Run& run) {
  Value value = *parts[0];
  value.producer = kNoIndex;
  value.requires_grad.reset();  // Only one of the two sides trains.
  if (parts.size() == 1 || !value.IsTensor()) return value;
  std::string files;
  std::vector<shard::Statistics> statistics;
  for (const Value* part : parts) {
    files.append(files.empty() ? "" : ";").append(part->file);
    statistics.push_back(shard::StatisticsOf(*part));
  }
  const bool all_kept = std::ranges::none_of(parts, [](const Value* part) { return part->file.empty(); });
  value.file = all_kept ? run.Keep(files) : std::string_view();
  if (!IsConcatenated(value)) return value;
  value.signature =
      run.Intern(ValueKind::kTensor, value.signature->type, value.signature->dtype_name, JoinedShape(parts));
  value.checksum = {};
  const shard::Statistics pooled = shard::Pooled(statistics);
  for (size_t i = 0; i < kStatisticCount; ++i)
    value.statistics[i] = pooled.numbers[i] ? Scalar::Float(*pooled.numbers[i]) : Scalar();
  return value;
}

// Megatron keeps an axis for the heads, which an engine merges with the next.
bool AreOneShape(Shape trainer, const Shape& engine, bool of_megatron) {
  if (SameSqueezed(trainer, engine)) return true;
  std::erase(trainer, 1);
  return of_megatron && trainer.size() == 3 && SameSqueezed({trainer[0], trainer[1] * trainer[2]}, engine);
}

}  // namespace

void ReadConsistentCheck(const Given& given, CompareFlags& flags) {
  const std::string backend = given.Find("--backend").value_or("");
  if (!given.Has("--consistent_check")) {
    if (!backend.empty()) flags.warnings.emplace_back("--backend has no effect without --consistent_check");
    return;
  }
  if (!IsOneOf(backend, {"fsdp", "megatron"})) {
    Fail("msprobe compare: --consistent_check needs the trainer of -tp{}; give --backend fsdp or --backend megatron",
         backend.empty() ? "" : Format(", and {} is none", Printable(backend, 40)));
  }
  given.Refuse({"--fuzzy_match", "--data_mapping", "--cell_mapping", "--api_mapping", "--layer_mapping",
                "--diff_analyze", "--config"},
               "cannot go with --consistent_check, which pairs modules in its own way");
  flags.backend = backend;
}

Run ConsistentCheck::Joined(const std::shared_ptr<Dumped>& dumped, const std::vector<Group>& groups) {
  Run& own = dumped->run;
  Run run;
  run.origin = own.origin;
  run.detail = own.detail;
  run.saved_by_hand = own.saved_by_hand;
  run.shares_files = own.shares_files;
  run.has_call_sites = own.has_call_sites;
  run.call_sites = own.call_sites;
  run.warnings = own.warnings;
  run.gaps = own.gaps;
  for (const Group& group : groups) {
    std::vector<Value> values;
    for (size_t position = 0; position < group[0]->values.size(); ++position)
      values.push_back(JoinedValue(dumped->parts.emplace_back(PartsOf(group, position)), run));
    Operator op = *group[0];
    op.parent = kNoIndex;
    op.damaged = std::ranges::any_of(group, &Operator::damaged);
    run.Add(op, values);
    if (group.size() > 1) WarnOfOtherInputs(group, run);
  }
  run.open = [dumped](const Value& value) {
    std::vector<TensorPtr> tensors;
    for (const Value* part : dumped->parts[value.id]) {
      if (!tensors.empty() && !IsConcatenated(*part)) break;
      const TensorPtr tensor = dumped->run.open(*part);
      if (!tensors.empty() && tensor->dtype() != tensors[0]->dtype())
        Fail("{}: {} has another dtype than the rest of its layer; dump it again", dumped->run.origin, part->file);
      tensors.push_back(Reshaped(tensor, part->shape()));
    }
    const size_t axis = JoinedAxis(*dumped->parts[value.id][0]);
    return Reshaped(tensors.size() == 1 ? tensors[0] : Concatenated(std::move(tensors), axis), value.shape());
  };
  return run;
}

void ConsistentCheck::Prepare(Run& target, Run& golden) {
  const std::span<const Synonym> names = is_fsdp_ ? std::span<const Synonym>(kFsdpNames) : kMegatronNames;
  dumped_ = {std::make_shared<Dumped>(Dumped{std::move(target)}), std::make_shared<Dumped>(Dumped{std::move(golden)})};
  Calls inferred = ForwardCalls(dumped_[1]->run, names, false);
  // A joined operator stands where its first part did, and the group of each other part is empty.
  std::map<const Operator*, Group> joined;
  std::map<const Operator*, const Operator*> partners;
  for (auto& [key, own] : ForwardCalls(dumped_[0]->run, names, true)) {
    Group& other = inferred[key];
    Group& several = own.size() > other.size() ? own : other;
    std::ranges::stable_sort(own, {}, [&](const Operator* op) {
      return std::ranges::find(names, LastPart(op->path), &Synonym::first) - names.begin();
    });
    const bool is_fused = key.first.ends_with(" qkv_proj") || key.first.ends_with(" gate_up_proj");
    if (is_fused && several.size() > 1 && std::min(own.size(), other.size()) == 1 && CanJoin(several)) {
      for (const Operator* op : several) joined[op] = op == several[0] ? several : Group();
    }
    for (size_t i = 0; i < std::min(own.size(), other.size()); ++i) partners[own[i]] = other[i];
  }
  std::array<std::vector<Group>, 2> groups;
  std::map<const Operator*, uint32_t> indices;
  for (size_t side = 0; side < 2; ++side) {
    for (const Operator& op : dumped_[side]->run.ops) {
      indices[&op] = static_cast<uint32_t>(groups[side].size());
      const Group& group = joined.try_emplace(&op, Group{&op}).first->second;
      if (!group.empty()) groups[side].push_back(group);
    }
  }
  partners_.assign(groups[0].size(), {});
  for (const auto& [own, other] : partners) partners_[indices[own]] = {indices[other], PairReason::kMapping};
  target = Joined(dumped_[0], groups[0]);
  golden = Joined(dumped_[1], groups[1]);
  for (const ValuePair& pair : Pair(target, golden).values) {
    if (pair.Paired() && pair.target->IsTensor() && pair.golden->IsTensor() &&
        AreOneShape(pair.target->shape(), pair.golden->shape(), !is_fsdp_))
      target.Reshape(*pair.target, pair.golden->shape());
  }
}

}  // namespace opdiff::msprobe
