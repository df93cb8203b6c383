#pragma once

#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "run/run.h"
#include "tensor/strided.h"

namespace opdiff {

// Where the elements of a recorded run's values are. Many values may share one tensor, of this step or an earlier one.
class StoredTensors {
 public:
  explicit StoredTensors(Path index) : index_(std::move(index)) {}

  // `key` must outlive this. False if `file` is not a name that the recorder gives.
  bool Add(uint32_t value_id, std::optional<int64_t> step, std::string_view file, std::string_view key);

  // Says which files are missing.
  std::vector<std::string> Gaps() const;

  // Thread-safe. Throws Error.
  TensorPtr Open(const Value& value);

 private:
  struct StoredFile {
    Path path;
    std::optional<int64_t> step;  // If it is another step's.
    std::mutex mutex;
    std::optional<std::unordered_map<std::string, StridedLayout>> layouts;  // Read at first need.
  };
  struct Place {
    StoredFile* file = nullptr;
    std::string_view key;
  };

  Path index_;
  std::map<std::pair<std::optional<int64_t>, std::string>, StoredFile> files_;
  std::vector<Place> places_;  // By the value's id.
};

}  // namespace opdiff
