#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"
#include "formats/tensors/pickle.h"
#include "tensor/tensor.h"

namespace opdiff {

// What became of an object in a pickle that stands for a tensor.
struct PickledItem {
  static PickledItem Declined(std::string reason) { return {.reason = std::move(reason)}; }

  TensorPtr tensor;               // Null if it is of a kind that cannot be read.
  std::string_view stored_dtype;  // See NamedTensor.
  std::string reason;             // See SkippedItem.
};

// A name from a pickle, fit for a reason. It is cut first, since many values may refer to one long text.
inline std::string Excerpt(std::string_view name) { return Printable(name.substr(0, 100)); }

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

bool MakesArray(const PickleValue& call);
// Nothing unless `call` makes a NumPy array.
std::optional<PickledItem> RebuildArray(const PickleValue& call, PickleBytes& bytes);

// The list of the items of an array of objects, as np.save makes of a dict. Null for anything else.
const PickleValue* ObjectsOfArray(const PickleValue& call);

bool MakesNumpyScalar(const PickleValue& call);
// Returns the NumPy scalar that `call` makes, as a tensor without axes.
PickledItem RebuildScalar(const PickleValue& call, PickleBytes& bytes);

// A number, or regular lists and tuples of numbers, as the array that NumPy would make of them: [[1, 2], [3, 4.5]] is
// float64 of shape [2, 2]. Null for anything else, and where that would round an integer.
// Lists may share their items, so `visit` is called for each, and may throw.
TensorPtr AsArrayOfNumbers(const PickleValue& value, PickleBytes& bytes, const std::function<void()>& visit);

}  // namespace opdiff
