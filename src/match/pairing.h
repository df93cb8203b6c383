#pragma once

#include <span>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "run/run.h"

namespace opdiff {

enum class PairReason : uint8_t {
  kNone,        // One side has no partner.
  kName,        // Equal names.
  kOrder,       // The same operator, and as many calls of it came before.
  kOnlyTensor,  // Each side has nothing else.
  kMapping,     // A mapping says so.
  kStructure,   // Kind, shapes and place.
  kMoved,       // Kind, shapes and inputs, out of order.
  kForward,     // Their forward records are a pair.
  kOrigin,      // A graph says which of the golden's tensors each of its own stands for.
  kViews,       // Two implementations hold the same there.
  // From here on the two are different operators, and only their first outputs pair.
  kFused,   // One ends the known eager form of the other.
  kValues,  // A guess: their outputs have like statistics.
};

// One side is null where the other has no partner.
struct ValuePair {
  const Value* target = nullptr;
  const Value* golden = nullptr;
  bool other_layout = false;  // The elements are in another order, so only statistics can be compared.

  bool Paired() const { return target != nullptr && golden != nullptr; }
  const Value& Either() const { return target != nullptr ? *target : *golden; }
  bool HasTensor() const { return Either().IsTensor() || (golden != nullptr && golden->IsTensor()); }
};

struct OpPair {
  const Operator* target = nullptr;
  const Operator* golden = nullptr;
  uint32_t first_value = 0;  // Into Pairing::values.
  uint32_t value_count = 0;
  uint32_t first_golden = kNoIndex;  // Where the golden's eager form of a fused operator starts.
  PairReason reason = PairReason::kNone;

  bool Paired() const { return target != nullptr && golden != nullptr; }
  const Operator& Either() const { return target != nullptr ? *target : *golden; }
};

// Every operator and value of two runs. It points into the runs. Each stands once, except that in graphs a tensor of
// the golden may be the partner of several: of an output, and of the inputs and copies that hold it again.
struct Pairing {
  std::vector<OpPair> ops;  // ops[i] has the target's operator i. Those that only the golden has follow.
  std::vector<ValuePair> values;
  // Of graphs, by target operator: the golden's operators that it stands for, in their order. Otherwise empty.
  std::vector<std::vector<std::string_view>> counterparts;

  std::span<const ValuePair> ValuesOf(const OpPair& op) const {
    return {values.data() + op.first_value, op.value_count};
  }
  // Of a value of the target.
  size_t IndexOf(const Value& value) const {
    const OpPair& op = ops[value.op];
    return op.first_value + static_cast<size_t>(&value - op.target->values.data());
  }
  size_t IndexOf(const ValuePair& pair) const { return static_cast<size_t>(&pair - values.data()); }
};

// By the golden's operator: whether it has a partner, for a reason before `weakest`, if that is given.
std::vector<bool> PairedInGolden(const Pairing& pairing, const Run& golden, std::optional<PairReason> weakest = {});

// The golden operator chosen for a target operator.
struct Partner {
  uint32_t golden = kNoIndex;
  PairReason reason = PairReason::kNone;
  uint32_t first_golden = kNoIndex;
  bool swapped = false;  // One has a * b and the other b * a.
};

// Pairs the values of partnered operators by role and slot. `partners` has an item for each target operator.
Pairing PairValues(const Run& target, const Run& golden, std::span<const Partner> partners);

// What one of our recordings holds and msprobe leaves out: the model's outermost module, and calls that only make or
// move data. A dump that lacks them has not ended early.
class Omissions {
 public:
  Omissions(const Run& own, const Run& other);

  // Whether the other run's recorder would not have kept this operator of `own`.
  bool Cover(const Operator& op) const;

 private:
  bool lacks_root_ = false;
  bool lacks_movers_ = false;
  std::unordered_set<std::string_view> other_types_;
};

}  // namespace opdiff
