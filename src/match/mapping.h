#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  SlotList list = SlotList::kInputs;  // Of such a slot.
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
  std::vector<std::string> warnings;  // From reading and pairing.

  bool any() const { return data || cell || api || layer; }
  // Many ranks tend to say the same, which is kept once.
  void Warn(const std::string& warning);
  // Those above, and one for each entry that has matched nothing so far.
  std::vector<std::string> AllWarnings() const;
};

}  // namespace opdiff
