#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/arena.h"
#include "run/traits.h"
#include "run/value.h"
#include "tensor/tensor.h"

namespace opdiff {

enum class OpKind : uint8_t {
  kCall,    // A function or kernel.
  kModule,  // It may enclose other operators.
  kSaved,   // Values saved by hand, or a loose tensor: all are outputs.
};

enum class Phase : uint8_t { kForward, kBackward, kParameterGradient };

struct Operator {
  std::string_view name;          // The run's own name for it: "Module.fc.Linear.forward.0", "Torch.add.3.backward".
  std::string_view stem;          // Without phase and call number: "Module.fc.Linear", "Torch.add".
  std::string_view type;          // "Linear", "add".
  std::string_view path;          // A module's place in the model: "fc". A call's namespace: "Torch".
  std::string_view parent_name;   // The enclosing module, even if it was not dumped.
  std::span<const Value> values;  // Inputs, then parameters, then outputs.
  const OperatorTraits* traits = nullptr;  // Run::Add looks them up.
  int64_t call = 0;                        // Counts the calls of this stem.
  uint32_t parent = kNoIndex;              // The enclosing module.
  uint32_t call_site = kNoIndex;
  OpKind kind = OpKind::kCall;
  Phase phase = Phase::kForward;
  bool damaged = false;  // Some of its values could not be read.

  const Value* Find(Role role, std::string_view slot) const;
  bool Has(Trait trait) const { return traits->Has(trait); }
  bool IsWeight(const Value& value) const;
  // Whether one of its values may hold anything.
  bool IsUnwritten(const Value& value) const;
  // Whether this call drew random numbers, as far as its record tells.
  bool DrawsNumbers() const;
  // Whether this call updates running statistics from its input.
  bool UpdatesStatistics() const;
};

struct Frame {
  std::string text;  // As recorded. The rest is parsed from it, and may be empty.
  std::string file;
  int64_t line = 0;
  std::string code;
};
// Innermost first.
using CallSite = std::vector<Frame>;

// One of a batch of point-to-point operations.
struct Transfer {
  Scalar operation;  // "isend" or "irecv".
  Scalar peer;
};

struct KernelChecks;
struct RankClaims;
struct SavedTensors;
struct Sharding;

// What a run holds for each tensor, from least to most.
enum class Detail : uint8_t { kStatistics, kChecksums, kElements };

// One process's execution of one step. An operator is listed when it ends, so a module follows what it encloses.
class Run {
 public:
  // It is only moved, since its operators point into it.
  Run() = default;
  Run(Run&&) = default;
  Run& operator=(Run&&) = default;
  ~Run() = default;

  std::string origin;  // The file or folder, for messages.
  Detail detail = Detail::kStatistics;
  bool saved_by_hand = false;  // It has only OpKind::kSaved.
  bool independent = false;    // Each tensor is held to the rounding of its own type, as in a checkpoint.
  bool shares_files = false;   // A file holds many values, which may share a tensor. Its name is no value's name.
  bool has_call_sites = false;
  bool has_parents = false;
  // Its operators are the nodes of an exported or compiled model. Their types do not tell what was fused into them, or
  // what they compute in, and they keep no state from one run to the next.
  bool compiled = false;
  bool lists_all_nodes = false;  // So an input without a producer was given to the model, and not made by unseen code.
  std::vector<Operator> ops;
  // These two are empty unless the run is a graph's. By operator: those of the source model that were fused into it.
  // By value: what the source model calls that tensor, if anything.
  std::vector<std::vector<std::string_view>> originals;
  std::vector<std::string_view> tensor_names;
  std::vector<CallSite> call_sites;
  std::unordered_map<uint32_t, Transfer> transfers;  // By the id of the value that is sent or received.
  std::shared_ptr<const Sharding> sharding;          // Null unless the run was joined from several ranks.
  std::shared_ptr<const RankClaims> claims;          // Null unless its files say how the ranks share the work.
  std::shared_ptr<const SavedTensors> saved;         // Null unless the run is of loose tensors.
  std::shared_ptr<const KernelChecks> checks;        // Null unless its kernels were checked while it was recorded.
  // By operator, for a model that drew random numbers: the recorder's text for the state of its generators.
  std::unordered_map<uint32_t, std::string> generators;
  // By operator, for a compiled kernel: the path of the innermost module that is known to hold its code.
  std::unordered_map<uint32_t, std::string_view> homes;
  std::vector<std::string> warnings;
  std::vector<std::string> gaps;  // Data that was lost. A run with a gap cannot pass.
  // Opens a value that has a file. Thread-safe. Throws Error.
  std::function<TensorPtr(const Value&)> open;

  // Values with equal results have the same bytes. It is empty unless the source stores those only once.
  std::function<std::pair<const void*, const void*>(const Value&)> locate;

  // Appends an operator with a copy of `values`, which it numbers. All texts must be kept already.
  void Add(Operator op, std::span<Value> values);
  // Appends the operators and transfers of a run that was read apart. They must name no parent, site or producer.
  void Append(Run later);
  // A copy that lasts as long as the run.
  std::string_view Keep(std::string_view text) { return arena_.Copy(text); }
  // The run's own copy. The shape must be valid.
  const Signature* Intern(ValueKind kind, std::string_view type, std::string_view dtype_name, const Shape& shape);
  // Gives one of its values another shape, which must be valid.
  void Reshape(const Value& value, const Shape& shape);

  size_t value_count() const { return value_count_; }
  const Operator& OperatorOf(const Value& value) const { return ops[value.op]; }
  // "Torch.add.3.forward.input.0".
  void AppendName(std::string& out, const Value& value) const;
  std::string NameOf(const Value& value) const;

 private:
  const OperatorTraits* TraitsOf(const Operator& op);

  Arena arena_;
  std::array<std::unordered_map<std::string_view, const OperatorTraits*>, 3> traits_by_type_;  // By Namespace.
  std::deque<Signature> signatures_;
  std::unordered_map<std::string_view, const Signature*> signature_by_key_;
  std::string key_;
  uint32_t value_count_ = 0;
};

// Names one of the runs that a path holds.
struct RunId {
  std::optional<int64_t> step;
  std::optional<int64_t> rank;
  std::string inputs;  // Which of several inputs two models ran on: "sample 2", "x:1,8".

  // "step 0, rank 3"; empty if nothing is known.
  std::string ToString() const;
};

}  // namespace opdiff
