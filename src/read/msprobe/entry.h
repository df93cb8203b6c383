#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/text/json_members.h"
#include "run/operators.h"

namespace opdiff {

// Turns the entries of a framework dump's "data" object into operators.
//
// An entry's fields hold lists and objects of any depth, whose leaves are null or objects with a "type".
class EntryReader {
 public:
  // Reads further members of a leaf, for a value that has its id and role. False if they are damaged.
  using LeafReader = std::function<bool(const JsonNode&, Value&)>;

  explicit EntryReader(Run& run, LeafReader read_more = {}) : run_(run), read_more_(std::move(read_more)) {}

  void Add(std::string_view name, const JsonNode& entry);

  bool saw_checksum() const { return saw_checksum_; }
  bool saw_file() const { return saw_file_; }

 private:
  void Descend(const JsonNode& node, Role role);
  void AddLeaf(const JsonNode* record, Role role);
  // False if the shape is impossible.
  bool Describe(const JsonNode& record, Value& value);
  Scalar ToScalar(const JsonNode& node);
  bool ReadShape(const JsonNode& node);

  Run& run_;
  LeafReader read_more_;
  Operator op_;
  std::vector<Value> values_;
  std::string slot_;
  Shape shape_;
  bool saw_checksum_ = false;
  bool saw_file_ = false;
};

// Makes a gap of the operators that could not be read in full, and warns of names in another encoding.
void NoteDamagedEntries(Run& run);

}  // namespace opdiff
