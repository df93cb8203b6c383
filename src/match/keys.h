#pragma once

#include <array>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "match/mapping.h"
#include "match/pairing.h"
#include "run/run.h"

namespace opdiff {

// A tensor's recorded statistics, for telling operators of one kind apart. Unknown ones are NaN.
struct Fingerprint {
  std::array<float, kStatisticCount> numbers;  // Max, min, mean, and the root mean square.

  // The distance goes from 0 (equal) to 1 (unrelated). Tensors without statistics are at 0.
  float DistanceTo(const Fingerprint& other) const;
};

Fingerprint FingerprintOf(const Value* value);

// What alignment knows of an operator, in a form that is cheap to compare.
struct Features {
  uint32_t type = 0;  // These five are hashes.
  uint32_t path = 0;
  uint32_t output_shape = 0;
  uint32_t input_shape = 0;
  uint32_t parameter_shapes = 0;  // 0 if it has no parameters.
  uint32_t name = 0;
  bool is_module = false;
  bool takes_indices = false;  // Its first input holds integers.
  Fingerprint output;
  Fingerprint input;    // The first.
  Fingerprint operand;  // The largest other input, or parameter: usually a weight.

  bool SameForm(const Features& other) const {
    return type == other.type && output_shape == other.output_shape && input_shape == other.input_shape;
  }
};

std::vector<Features> FeaturesOf(const Run& run);

// How well two operators fit as partners; 0 if they cannot be. Kind and shapes weigh most, and values break ties.
float Likeness(const Features& target, const Features& golden);

// Whether there is no doubt that two operators are partners.
bool Evident(const Features& target, const Features& golden);

// What an operator is called in a vocabulary that both runs share.
struct OpKey {
  uint32_t name = kNoIndex;  // A NameTable gives this number. kNoIndex pairs with nothing.
  bool from_file = false;    // An entry of a mapping file made it.
  int64_t call = 0;
};

// Numbers texts from 0, so that pairing compares integers.
class NameTable {
 public:
  uint32_t Add(std::string_view name);
  uint32_t Find(std::string_view name) const;  // kNoIndex if absent.
  const std::vector<std::string_view>& names() const { return names_; }

 private:
  Arena arena_;
  std::unordered_map<std::string_view, uint32_t> numbers_;
  std::vector<std::string_view> names_;
};

// A key for each operator of two runs. Only those of equal name and phase can pair.
struct Keys {
  std::vector<OpKey> target;
  std::vector<OpKey> golden;
  size_t name_count = 0;
};

enum class KeyRule : uint8_t {
  kByNumber,  // Equal call numbers. Backward records go in turn, since recomputation shifts their numbers.
  kInTurn,    // The k-th with the k-th.
  kAligned,   // In order, whatever the numbers; shapes and statistics tell which call is the extra one.
  kAsHints,   // Only keys from a file: in turn where both runs have equally many, else aligned.
};

// Finds partners for operators that have none yet.
void PairByKeys(const Run& target, const Run& golden, const Keys& keys, KeyRule rule, std::vector<Partner>& partners);

struct NameKeys {
  Keys keys;
  std::vector<MappingEntry*> api_entries;  // Each target operator has the entry that renamed it, or null.
};

// Keys operators by their names less the call number, after the cell and API mappings have renamed the target's.
NameKeys KeysByName(const Run& target, const Run& golden, Mappings& mappings);

// Keys operators by their place in the model, after a layer mapping has translated the target's.
Keys KeysByLayer(const Run& target, const Run& golden, MappingFile& layers);

}  // namespace opdiff
