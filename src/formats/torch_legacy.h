#pragma once

#include <map>
#include <string_view>

#include "formats/pickle.h"

namespace opdiff {

// Whether this is the first pickle of a .pt file in the format before PyTorch 1.6.
bool IsLegacyMagic(const Pickle& pickle);

// That format is five pickles: the magic number, a version, facts about the machine, the saved object and a list of
// storage keys. Each of those storages follows, as a 64-bit count of elements and the elements.
class LegacyTorchFile {
 public:
  // `after_magic` starts at the second pickle.
  explicit LegacyTorchFile(const ByteRange& after_magic);

  const Pickle& object() const { return object_; }
  // What follows the last storage.
  const ByteRange& rest() const { return rest_; }
  // Throws if there is no such key.
  ByteRange Storage(std::string_view key) const;

 private:
  Pickle object_;
  ByteRange rest_;
  std::map<std::string_view, ByteRange> storages_;
};

}  // namespace opdiff
