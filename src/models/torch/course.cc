#include "models/torch/course.h"

#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "base/text.h"
#include "run/operators.h"

namespace opdiff {
namespace {

bool IsModuleCall(const Operator& op) { return op.kind == OpKind::kModule && op.phase == Phase::kForward; }

// The name that a module's backward record has for the gradient of this value. msprobe goes by the position among all
// arguments or results, and our recorder by that among the tensors that need a gradient, unless it has a keyword.
std::string GradientSlot(const Run& run, const Value& value) {
  const bool is_keyword = value.role == Role::kInput && !ParseCount(value.slot.substr(0, 1));
  if (!run.locate || is_keyword) return std::string(value.slot);
  const auto before = std::span(run.OperatorOf(value).values.data(), &value);
  return std::to_string(std::ranges::count_if(
      before, [&](const Value& other) { return other.role == value.role && other.requires_grad == true; }));
}

}  // namespace

Course::Course(const Run& run, const std::vector<std::string>& unrecorded)
    : run_(run),
      forward_(ForwardRecords(run)),

      begins_(run.ops.size()),
      calls_(run.ops.size()) {
  if (run.detail != Detail::kElements) {
    Fail(
        "{}: holds only statistics, so the golden model has no inputs to run on; dump with task \"tensor\" "
        "(tensors=True in Python)",
        run.origin);
  }
  if (!run.has_parents || std::ranges::none_of(run.ops, IsModuleCall)) {
    Fail(
        "{}: holds no tree of modules, so the golden model cannot follow it; dump at level \"L0\" or \"mix\" and keep "
        "construct.json, or use opdiff.record",
        run.origin);
  }
  const std::set<std::string_view> left_out(unrecorded.begin(), unrecorded.end());
  std::map<std::tuple<const void*, const void*, const Signature*>, uint32_t> by_place;
  uint32_t last_entry = 0;
  std::iota(begins_.begin(), begins_.end(), 0);
  for (uint32_t index = 0; index < run.ops.size(); ++index) {
    const Operator& op = run.ops[index];
    for (const Value& value : op.values) {
      const auto [file, key] = run.locate ? run.locate(value) : std::pair<const void*, const void*>();
      values_.push_back(&value);
      contents_.push_back(file == nullptr ? value.id
                                          : by_place.try_emplace({file, key, value.signature}, value.id).first->second);
    }
    if (op.phase != Phase::kForward) {
      first_gradient_ = std::min(first_gradient_, index);
      has_gradients_ = has_gradients_ || op.kind == OpKind::kModule;
      if (op.phase == Phase::kParameterGradient) {
        std::vector<uint32_t>& records = gradients_by_stem_[op.stem];
        repeats_backward_ = repeats_backward_ || (run.locate && !records.empty() && records.back() > last_entry);
        records.push_back(index);
      }
      if (op.phase == Phase::kBackward && forward_[index] != kNoIndex) backward_.emplace(forward_[index], index);
      continue;
    }
    if (IsModelCall(op)) last_entry = index;
    if (op.kind == OpKind::kModule) by_path_[op.path].push_back(index);
    if (op.parent == kNoIndex) continue;
    begins_[op.parent] = std::min(begins_[op.parent], begins_[index]);
    if (op.kind == OpKind::kCall && !left_out.contains(op.type)) calls_[op.parent].push_back(index);
  }
  has_gradients_ = has_gradients_ && !repeats_backward_;
  FindEntries();
}

// Activation checkpointing calls a module of the model again, in the middle of the backward pass.
bool Course::IsRecomputed(uint32_t op) const {
  if (entries_.empty() || entries_.back().gradients_end == kNoIndex) return false;
  const uint32_t first_call = by_path_.at(run_.ops[op].path).front();
  if (run_.locate && run_.ops[first_call].parent == kNoIndex) return false;
  const auto later = std::span(run_.ops).subspan(op + 1);
  const auto next = std::ranges::find_if(later, [&](const Operator& other) {
    return other.phase != Phase::kForward || (IsModelCall(other) && other.stem == run_.ops[entries_.back().first].stem);
  });
  return first_call < op && next != later.end() && next->phase != Phase::kForward &&
         run_.ops[op].stem != run_.ops[entries_.back().first].stem;
}

void Course::FindEntries() {
  for (uint32_t index = 0; index < run_.ops.size(); ++index) {
    const Operator& op = run_.ops[index];
    if (op.phase != Phase::kForward && !entries_.empty()) entries_.back().gradients_end = index + 1;
    if (!IsModelCall(op) || IsRecomputed(index)) continue;
    // Where the model has no record, a call of it lasts until its first module comes again.
    const bool is_own = run_.locate || op.path.empty();
    if (!is_own && !entries_.empty() && entries_.back().op == kNoIndex &&
        run_.ops[entries_.back().first].stem != op.stem) {
      entries_.back().last = index;
      entries_.back().gradients_end = kNoIndex;
    } else {
      entries_.push_back({is_own ? index : kNoIndex, index, index, begins_[index]});
    }
  }
  for (Entry& entry : entries_) {
    for (uint32_t op = entry.begin; op <= entry.last; ++op)
      entry.has_gradients = entry.has_gradients || backward_.contains(op);
    for (const Value& value : run_.ops[entry.first].values) {
      if (value.role != Role::kInput || !value.IsTensor() || value.elements() == 0 || !value.file.empty()) continue;
      Fail("{}: lacks the tensor {}, which the golden model needs as its input; dump inputs as well as outputs",
           run_.origin, run_.NameOf(value));
    }
  }
}

uint32_t Course::FindModule(std::string_view path, uint32_t begin, uint32_t end, const std::vector<bool>& taken) const {
  const auto found = by_path_.find(path);
  if (found == by_path_.end()) return kNoIndex;
  for (auto at = std::ranges::lower_bound(found->second, begin); at != found->second.end() && *at <= end; ++at) {
    if (!taken[*at]) return *at;
  }
  return kNoIndex;
}

std::vector<const Value*> Course::IntegersOf(uint32_t module) const {
  std::vector<const Value*> found;
  for (uint32_t index = begins_[module]; index <= module; ++index) {
    const Operator& op = run_.ops[index];
    if (index != module && op.parent != module) continue;
    const Role role = index != module && op.kind == OpKind::kModule ? Role::kInput : Role::kOutput;
    for (const Value& value : op.values) {
      if (value.role == role && HoldsIntegers(value) && value.dtype() != DType::kBool && !value.file.empty())
        found.push_back(&value);
    }
  }
  return found;
}

// Either a call shows it, or the weights of the attention that only that form returns.
bool Course::IsEager() const {
  return std::ranges::any_of(run_.ops, [&](const Operator& op) {
    if (op.kind == OpKind::kCall)
      return op.traits->type == "softmax" && op.parent != kNoIndex && run_.ops[op.parent].Has(Trait::kAttention);
    const Value* weights = op.Has(Trait::kAttention) ? op.Find(Role::kOutput, "1") : nullptr;
    return weights != nullptr && weights->shape().size() == 4 && op.Find(Role::kOutput, "2") == nullptr;
  });
}

const Value* Course::GradientOf(const Value& value) const {
  auto [at, end] = backward_.equal_range(value.op);
  if (at == end || value.role == Role::kParameter || value.requires_grad == false || !value.IsTensor() ||
      run_.OperatorOf(value).kind != OpKind::kModule)
    return nullptr;
  const std::string slot = GradientSlot(run_, value);
  for (; at != end; ++at) {
    for (const Value& gradient : run_.ops[at->second].values) {
      const bool fits = gradient.IsTensor() ? gradient.elements() == value.elements() : gradient.scalar.HasText();
      // A tensor that was given twice has one gradient, under both names.
      if (gradient.role != value.role && fits && std::ranges::count(Split(gradient.slot, '+'), slot) > 0)
        return &gradient;
    }
  }
  return nullptr;
}

uint32_t Course::WeightGradientsOf(uint32_t module, const Entry& entry) const {
  const auto found = gradients_by_stem_.find(run_.ops[module].stem);
  if (found == gradients_by_stem_.end()) return kNoIndex;
  // Older dumps list them right after the module's forward record.
  const auto next = std::ranges::lower_bound(found->second, module);
  return next != found->second.end() && *next < entry.gradients_end ? *next : kNoIndex;
}

}  // namespace opdiff
