#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/worker_pool.h"
#include "read/ascend/folder.h"
#include "read/source.h"
#include "run/value.h"

namespace opdiff::ascend {

// One tensor of a record.
struct Item {
  int64_t index = 0;
  DumpTensor tensor;
  std::string file;
  bool nano = false;         // Its file is of that variant.
  bool overwritten = false;  // It is an input that was dumped after the operator had put its result there.
};

// What cannot be read may differ.
bool HoldSameBytes(const Item& a, const Item& b);

// What was dumped of one execution of an operator: a device's files or slices, or a model's file for each output.
struct Record {
  std::string key;   // Its name as files spell it, or where that is another operator's too, its own.
  std::string name;  // As its header spells it, if that has one.
  std::string type;
  std::string file;
  uint64_t timestamp = 0;
  bool renamed = false;  // Its file has a number for a name.
  bool sliced = false;
  std::string problem;       // Set if its header is unusable.
  std::vector<Item> inputs;  // Both ascend, and may have holes.
  std::vector<Item> outputs;
  std::optional<ApiCall> call;  // The eager call that it is, or that it is a kernel of.
  std::vector<Record> earlier;  // The executions that it displaces, by timestamp.
  size_t unread_files = 0;      // It displaces these too.

  std::vector<Item>& Items(Role role) { return role == Role::kOutput ? outputs : inputs; }
  const std::vector<Item>& Items(Role role) const { return role == Role::kOutput ? outputs : inputs; }
  const Item* Find(Role role, int64_t index) const;
};

// "aclnnAdd_7". The key of one of its kernels goes on with a slash and the kernel's name.
std::string CallKey(const ApiCall& call);

// Gives an entry for each operator whose files have this one's key, and without `literal`, for each eager call.
std::vector<DumpEntry> SplitEntry(DumpEntry entry, bool literal);

// For each entry, a record of each of its older files and then its own. Reads on all cores.
std::vector<std::vector<Record>> ReadFiles(const std::vector<DumpEntry>& entries, bool with_older, WorkerPool& pool);

// The headers of one side's dumps.
class DumpSet {
 public:
  // The place is one file, or folders, which are merged. Reads on all cores. Throws Error if it holds no dump.
  // With `literal`, a record is the latest file of a name and no more, even for eager calls.
  DumpSet(const RunPlace& place, SliceKeys keys, WorkerPool& pool, bool literal = false);
  // A model's tensors, whose files have names of another form. The records are in the order of time.
  DumpSet(std::string origin, std::vector<Record> records);

  const std::string& origin() const { return origin_; }
  DumpKind kind() const { return kind_; }
  bool is_device() const { return kind_ == DumpKind::kDevice; }
  bool is_one_file() const { return is_one_file_; }
  // By timestamp.
  const std::vector<Record>& records() const { return records_; }
  std::vector<std::string> warnings() const;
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

  // These serve to move or drop a record's tensors. Its key must stay as it is.
  Record& Editable(const Record& record) { return records_[IndexOf(record)]; }
  // Pointers to records do not outlast this.
  void Prepend(std::vector<Record> records);
  void AddLoss(std::string loss) { losses_.push_back(std::move(loss)); }

  // Each execution of the chosen records becomes one: "name", "name#2" and so on. Pointers to records do not outlast
  // this.
  void SeparateExecutions(const std::vector<bool>& chosen);
  // Makes a loss of each earlier execution, unless it holds just what the latest does.
  void NoteDisplaced();

 private:
  std::vector<DumpEntry> ListEntries(const RunPlace& place, SliceKeys keys, bool literal);
  void Add(Record record);
  void Index();
  std::string SameCallKey(const Record& record, const DumpSet& other) const;

  std::string origin_;
  DumpKind kind_ = DumpKind::kDevice;
  bool is_one_file_ = false;
  std::vector<Record> records_;
  std::vector<std::string> warnings_;
  std::vector<std::string> losses_;
  std::unordered_map<std::string, size_t> by_key_;
  std::unordered_map<std::string, size_t> by_key_without_batch_;
  std::unordered_map<std::string, std::vector<int64_t>> calls_by_api_;  // Their numbers, ascending.
};

}  // namespace opdiff::ascend
