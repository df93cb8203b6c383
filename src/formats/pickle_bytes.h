#pragma once

#include <map>
#include <optional>

#include "formats/pickle.h"

namespace opdiff {

// Finds the content of a pickle's bytes objects, which stays in the file.
class PickleBytes {
 public:
  explicit PickleBytes(const Pickle& pickle) : pickle_(pickle) {}

  // Nothing unless `value` is a bytes object, in the form of any protocol.
  std::optional<ByteRange> Open(const PickleValue& value);

 private:
  const Pickle& pickle_;
  // Measuring a text takes a pass over it, and any number of values may refer to one.
  std::map<const PickleValue*, ByteRange> decoded_;
};

}  // namespace opdiff
