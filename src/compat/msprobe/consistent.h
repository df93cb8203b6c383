// `compare --consistent_check` sets the modules of a trainer, the target, against those of an inference engine.
//
// Modules pair by their layer, by their path within it in the engine's words, and by their call. So FSDP's
// layers.0._fsdp_wrapped_module.self_attn.q_proj, k_proj and v_proj become one operator, which pairs with the engine's
// layers.0.self_attn.qkv_proj.

#pragma once

#include <array>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "compat/given_flags.h"
#include "compat/msprobe/flags.h"
#include "formats/sheets/xlsx.h"
#include "match/pairing.h"

namespace opdiff::msprobe {

// Sets CompareFlags::backend. Throws Error if that names no trainer, or if another flag says how rows pair.
void ReadConsistentCheck(const Given& given, CompareFlags& flags);

// It serves one pair of runs.
class ConsistentCheck {
 public:
  ConsistentCheck(std::string_view backend, bool xlsx) : is_fsdp_(backend == "fsdp"), xlsx_(xlsx) {}

  // Puts runs in their place in which fused layers are joined, and partners have one shape if only axes of size 1 or
  // Megatron's heads tell them apart.
  void Prepare(Run& target, Run& golden);
  // Pairs the runs that were prepared.
  Pairing Pair(const Run& target, const Run& golden) const { return PairValues(target, golden, partners_); }

  // Passes the cells that `write` gives for one row on to `out`, but describes each side as it was dumped.
  void WriteRow(const ValuePair& pair, std::span<const Column> columns, const std::function<void(CellRows&)>& write,
                CellRows& out) const;

 private:
  // A run as it was dumped.
  struct Dumped {
    Run run;
    std::vector<std::vector<const Value*>> parts;  // By the id of a value of the prepared run.
  };
  using Group = std::vector<const Operator*>;

  static Run Joined(const std::shared_ptr<Dumped>& dumped, const std::vector<Group>& groups);
  std::optional<std::string> Cell(std::string_view title, const ValuePair& pair) const;

  bool is_fsdp_;
  bool xlsx_;
  std::array<std::shared_ptr<Dumped>, 2> dumped_;  // The target's is first.
  std::vector<Partner> partners_;
};

}  // namespace opdiff::msprobe
