#include "compare/loose_gaps.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"
#include "opdiff/error.h"
#include "run/saved.h"
#include "tensor/blocks.h"
#include "tensor/same_bytes.h"

namespace opdiff {
namespace {

bool IsCheckpoint(const Run& run) { return run.saved && run.saved->checkpoint; }

// Constant matrices are equal by chance, as those that start at zero are.
bool IsVaried(const Tensor& tensor) {
  const double first = tensor.elements() == 0 ? 0 : ReadNumbers<double>(tensor, 0, 1)[0];
  return AnyBlock<double>(tensor, [&](uint64_t, const std::vector<double>& numbers) {
    return std::ranges::any_of(numbers, [&](double number) { return number != first; });
  });
}

// One side of a comparison of saved tensors.
class SavedSide {
 public:
  SavedSide(const MeasuredRuns& runs, bool is_target)
      : own_(is_target ? runs.target : runs.golden), other_(is_target ? runs.golden : runs.target) {
    if (!own_.saved || !other_.saved || !(IsCheckpoint(own_) || IsCheckpoint(other_))) return;
    for (const ValuePair& pair : runs.pairing.values) {
      if (!pair.Paired()) continue;
      const Value& value = is_target ? *pair.target : *pair.golden;
      if (!IsSavedTensor(own_, value.op)) continue;
      storages_.emplace(own_.saved->entries[value.op].storage, value.signature);
      if (IsEmbeddingOrHead(value)) matrices_.push_back(&value);
      const std::string_view name = own_.ops[value.op].name;
      const std::string_view partner = other_.OperatorOf(is_target ? *pair.golden : *pair.target).name;
      if (name.size() > partner.size() && name.ends_with(partner)) weights_under_ = name.substr(0, name.find('.') + 1);
    }
    other_has_numbers_ = !std::ranges::all_of(other_.saved->entries, &SavedTensors::Entry::is_tensor);
  }

  bool NeedsPartner(const Value& value) const {
    if (IsSavedTensor(own_, value.op)) return !IsTied(value);
    // A trainer keeps its epoch beside the state_dict, and a file of weights alone has no place for that.
    return weights_under_.empty() || other_has_numbers_ || own_.ops[value.op].name.starts_with(weights_under_);
  }

 private:
  // These are the weights that models tie. They lie outside the numbered layers.
  bool IsEmbeddingOrHead(const Value& value) const {
    constexpr std::string_view kWords[] = {"emb", "wte", "shared", "head", "out", "decoder"};
    const std::string_view name = own_.ops[value.op].name;
    const auto is_number = [](std::string_view part) { return ParseCount(part).has_value(); };
    return value.shape().size() == 2 && std::ranges::none_of(Split(name, '.'), is_number) &&
           std::ranges::any_of(kWords, [&](std::string_view word) { return Contains(name, word); });
  }

  // A file that can share storage shows tied weights so. One that cannot has them twice, if it has both names.
  bool IsTied(const Value& value) const {
    if (storages_.empty() || (other_.saved->untied && IsEmbeddingOrHead(value))) return false;
    const uint32_t storage = own_.saved->entries[value.op].storage;
    if (storage != kNoIndex && storages_.contains({storage, value.signature})) return true;
    // The search is bounded, as a run with so many of these is no model with an embedding and a head.
    constexpr size_t kMostMatrices = 64;
    if (!IsEmbeddingOrHead(value) || matrices_.size() > kMostMatrices) return false;
    try {
      return std::ranges::any_of(matrices_, [&](const Value* paired) {
        return paired->signature == value.signature && SameBytes(*own_.open(value), *own_.open(*paired)) &&
               IsVaried(*own_.open(value));
      });
    } catch (const Error&) {
      return false;  // It stays a gap.
    }
  }

  const Run& own_;
  const Run& other_;
  // These two are of the tensors that have a partner.
  std::set<std::pair<uint32_t, const Signature*>> storages_;
  std::vector<const Value*> matrices_;
  std::string_view weights_under_;  // The key that holds this side's weights, where the other side has them bare.
  bool other_has_numbers_ = false;
};

}  // namespace

void NoteUnpairedTensors(const MeasuredRuns& runs, const Diagnosis& diagnosis, Result& result) {
  for (const bool is_target : {true, false}) {
    const Run& run = is_target ? runs.target : runs.golden;
    std::optional<SavedSide> side;
    std::vector<std::string> names;
    std::vector<std::string> texts;
    for (const ValuePair& pair : runs.pairing.values) {
      const Value* own = is_target ? pair.target : pair.golden;
      const bool ignored = diagnosis.values[runs.pairing.IndexOf(pair)].state == State::kIgnored;
      if (pair.Paired() || own == nullptr || ignored) continue;
      const bool is_text = own->scalar.type() == Scalar::Type::kText;
      if (is_text) texts.push_back(run.NameOf(*own));
      if (!own->IsTensor() && (is_text || !run.saved || own->scalar.text() == "None")) continue;
      if (!side) side.emplace(runs, is_target);
      if (side->NeedsPartner(*own)) names.push_back(run.NameOf(*own));
    }
    if (!texts.empty())
      result.warnings.push_back(Format("{}: {}: is a text that the other side lacks", run.origin, Listed(texts)));
    if (names.empty()) continue;
    result.gaps.push_back(
        Format("{}: has {} that the {} lacks: {}; save the same tensors, map their names with --cell-mapping, or leave "
               "them out with --ignore",
               run.origin, Counted(names.size(), "tensor"), is_target ? "golden" : "target", Listed(names)));
  }
}

void NoteUnreadFiles(const MeasuredRuns& runs, const Settings& settings, Result& result,
                     std::vector<std::string>& matched) {
  for (const Run* run : {&runs.target, &runs.golden}) {
    if (!run->saved) continue;
    for (const SavedTensors::UnreadFile& file : run->saved->unread) {
      const auto covers = [&](const std::string& pattern) {
        if (Matches(pattern, file.name)) AddMessages({pattern}, matched);
        return Matches(pattern, file.name);
      };
      const bool included = std::ranges::count_if(settings.include, covers) > 0 || settings.include.empty();
      if (std::ranges::count_if(settings.ignore, covers) == 0 && included) result.gaps.push_back(file.gap);
    }
  }
}

}  // namespace opdiff
