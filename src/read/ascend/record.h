#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/worker_pool.h"
#include "read/ascend/folder.h"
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

}  // namespace opdiff::ascend
