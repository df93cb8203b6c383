#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "match/pairing.h"

namespace opdiff {

// Which of a call's values an API mapping's list is about.
enum class SlotList : uint8_t { kInputs, kParameters, kOutputs, kParameterGradients };

// One thing that a mapping file says: the target's `target` is the golden's `golden`.
struct MappingEntry {
  std::string target;
  std::string golden;  // Empty where a data mapping gives a row no partner.
  size_t line = 0;
  std::string owner;                  // In a layer mapping, the class that has these children.
  std::vector<MappingEntry> slots;    // In an API mapping, which values pair.
  SlotList list = SlotList::kInputs;  // A slot belongs to this list.
  // One rank of a pipeline holds only some layers, so an entry is a mistake only if no pair of runs uses it.
  bool used = false;
  std::string complaint;
};

// Calls its argument with each name that a side has.
using NameVisitor = std::function<void(std::string_view)>;
using NameLister = std::function<void(const NameVisitor&)>;

// The name most like `wanted`; empty if there is none. Linear in the number of names.
std::string NearestName(std::string_view wanted, const NameLister& names);

class MappingFile {
 public:
  std::string path;  // Empty where only the built-in rules were asked for.
  std::vector<MappingEntry> entries;

  // Notes that `side` ("target" or "golden") lacks the name `wanted`, which the entry needs.
  void Miss(MappingEntry& entry, std::string_view side, std::string_view wanted, const NameLister& names);
  // One for each entry that has matched nothing so far.
  void AddWarnings(std::vector<std::string>& warnings) const;

 private:
  size_t searches_ = 0;
};

struct Mappings {
  std::optional<MappingFile> data;
  std::optional<MappingFile> cell;
  std::optional<MappingFile> api;
  std::optional<MappingFile> layer;
  std::vector<std::string> warnings;  // Reading and pairing add these.

  bool any() const { return data || cell || api || layer; }
  // Many ranks tend to say the same, which is kept once.
  void Warn(const std::string& warning);
  // Returns `warnings`, and one more for each entry that has matched nothing so far.
  std::vector<std::string> AllWarnings() const;
};

// A link gives one value of the target another partner than its slot would, or none.

// What a data mapping calls a value: its file less the extension, else its own name. Valid while `scratch` is.
std::string_view RowName(const Run& run, const Value& value, std::string& scratch);

// Returns the links that a data mapping lists. A row whose partner the golden lacks gets none.
std::vector<ValuePair> DataLinks(const Run& target, const Run& golden, MappingFile& rows);

// Returns an API mapping's links for the operators that it renamed. `entries` has an item for each target operator.
std::vector<ValuePair> ApiLinks(const Pairing& pairing, std::span<MappingEntry* const> entries, MappingFile& apis);

// If a value has two links, the later holds. A golden value may end up in several pairs, and in those of an operator
// that is not its own operator's partner.
void ApplyLinks(const Run& target, const Run& golden, std::span<const ValuePair> links, Pairing& pairing);

// Aligns two runs. The operators that an entry of a mapping file speaks of pair first, and stay paired. Parameters and
// keywords pair across MindSpore's and PyTorch's names.
Pairing AlignWithHints(const Run& target, const Run& golden, Mappings& mappings);

}  // namespace opdiff
