#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/worker_pool.h"
#include "read/recording/checkpoint.h"
#include "run/value.h"

namespace opdiff {

// The weights that one comparison has held to their hashes, so that its steps, ranks and sides read each once for that.
// A file that changes afterwards fails at its next read. Thread-safe.
class VerifiedWeights {
 public:
  // Returns what `verify` gave at the first call with this name.
  TensorPtr Find(const std::string& name, const std::function<TensorPtr()>& verify);

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<TensorPtr> tensor;
  };

  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

// The values of a recorded run whose elements are in a checkpoint.
class ReferredWeights {
 public:
  explicit ReferredWeights(Path index) : index_(std::move(index)) {}

  // The checkpoint's folder, as seen from that of the index.
  void SetFolder(std::string_view folder) { folder_ = folder; }
  // False if the value cannot be a weight in a checkpoint's file.
  bool Add(const Value& value, std::string_view file, std::string_view key, std::string_view hash);
  // Reads each weight, and keeps those that still have their hash. Returns the gap that the others leave.
  std::optional<std::string> Verify(VerifiedWeights& known, WorkerPool& pool);

  // It is the same for values with the same elements, and null for one that is not in the checkpoint.
  const void* Locate(const Value& value) const;
  // The value must be in the checkpoint. Thread-safe. Throws Error unless it was verified.
  TensorPtr Open(const Value& value) const;

 private:
  struct Reference {
    std::string file;
    std::string key;
    std::string hash;
    DType dtype;
    uint64_t elements;
    auto operator<=>(const Reference&) const = default;
  };
  using Weights = std::map<Reference, TensorPtr>;

  Path FindFile(const std::string& name) const;

  Path index_;
  Path folder_;
  Weights weights_;
  std::unordered_map<uint32_t, const Weights::value_type*> by_value_id_;
};

}  // namespace opdiff
