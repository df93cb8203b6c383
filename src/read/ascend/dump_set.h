#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/worker_pool.h"
#include "read/ascend/folder.h"
#include "read/ascend/record.h"
#include "read/source.h"

namespace opdiff::ascend {

// The headers of one side's dumps.
class DumpSet {
 public:
  // The place is one file, or folders, which are merged. Reads on all cores. Throws Error if it holds no dump.
  // With `literal`, a record is the latest file of a name and no more, even for eager calls.
  DumpSet(const RunPlace& place, SliceKeys keys, WorkerPool& pool, bool literal = false);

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

  // `edit` may change the records, and add to the losses. Pointers to records do not outlast this.
  void Edit(const std::function<void(std::vector<Record>& records, std::vector<std::string>& losses)>& edit);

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
