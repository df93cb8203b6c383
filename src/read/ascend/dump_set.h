#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/worker_pool.h"
#include "read/ascend/folder.h"
#include "read/source.h"

namespace opdiff::ascend {

// One tensor of a record.
struct Item {
  int64_t index = 0;
  DumpTensor tensor;
  std::string file;
  bool nano = false;  // Its file is of that variant.
};

// What was dumped of one operator: a device's file or slices, or a model's file for each output.
struct Record {
  std::string key;   // Its name as files spell it, or where that is another operator's too, its own.
  std::string name;  // As its header spells it, if that has one.
  std::string type;
  std::string file;
  uint64_t timestamp = 0;
  bool renamed = false;  // Its file has a number for a name.
  bool sliced = false;
  std::string problem;  // Set if its header is unusable.
  std::vector<Item> inputs;
  std::vector<Item> outputs;  // Ascending. Only a model's may have holes.

  const Item* Find(Role role, int64_t index) const;
};

// The headers of one side's dumps.
class DumpSet {
 public:
  // The place is one file, or folders, which are merged. Reads on all cores. Throws Error if it holds no dump.
  DumpSet(const RunPlace& place, SliceKeys keys, WorkerPool& pool);

  const std::string& origin() const { return origin_; }
  DumpKind kind() const { return kind_; }
  bool is_device() const { return kind_ == DumpKind::kDevice; }
  bool is_one_file() const { return is_one_file_; }
  // By timestamp.
  const std::vector<Record>& records() const { return records_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  // These tell of dumps that were left out.
  const std::vector<std::string>& losses() const { return losses_; }
  // Which copy of a graph with dynamic batches ran last.
  std::optional<int64_t> Batch() const;

  // Null if that operator has no dump.
  const Record* Find(std::string_view op_name) const;
  // The same, whichever copy for a dynamic batch either name belongs to.
  const Record* FindInAnyBatch(std::string_view op_name) const;
  // The dump of the operator that `record`, of `other`, is of. Null if there is none.
  const Record* FindSame(const Record& record, const DumpSet& other) const;
  size_t IndexOf(const Record& record) const { return static_cast<size_t>(&record - records_.data()); }

 private:
  std::vector<DumpEntry> ListEntries(const RunPlace& place, SliceKeys keys);
  void Add(Record record);

  std::string origin_;
  DumpKind kind_ = DumpKind::kDevice;
  bool is_one_file_ = false;
  std::vector<Record> records_;
  std::vector<std::string> warnings_;
  std::vector<std::string> losses_;
  std::unordered_map<std::string, size_t> by_key_;
  std::unordered_map<std::string, size_t> by_key_without_batch_;
};

}  // namespace opdiff::ascend
