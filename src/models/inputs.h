#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/options.h"
#include "opdiff/error.h"
#include "tensor/tensor.h"

namespace opdiff {

struct InputAxis {
  int64_t size = -1;   // Negative if it is free.
  std::string symbol;  // A free axis may have a name.
  int64_t usual = 0;   // If positive, the size that a free axis gets when the user gives none.
};

// Negative sizes are free.
std::vector<InputAxis> AxesOf(const Shape& shape);

// An input that the user may feed. Leave out those that have a default, such as ONNX inputs with an initializer.
struct InputSpec {
  std::string name;
  DType dtype = DType::kFloat32;
  std::vector<InputAxis> axes;
  bool any_rank = false;             // The model does not say how many axes it has.
  int64_t table_rows = 0;            // If positive, its values index a table of this size (the smallest, if several).
  std::optional<DType> other_dtype;  // Set by Reconciled: random values are exact in this type too.
};

struct ModelInputs {
  std::string origin;  // The model's file, for messages.
  std::vector<InputSpec> specs;
  bool sums_mask = false;  // Its fused attention takes only the number of steps in use, and so cannot skip one.
};

struct Feed {
  std::string name;
  TensorPtr tensor;  // Lazy, and of the input's own dtype.
};

// One value for each input, in the model's order.
struct Sample {
  std::string label;   // It becomes RunId::inputs, and is empty for the only sample.
  std::string shapes;  // Only a sweep sets this, as in "x:2,3;y:4".
  std::vector<Feed> feeds;
  bool widened = false;  // We chose its batch of more than one, which a golden may declare and yet not take.
};

struct Samples {
  std::vector<Sample> items;       // Never empty.
  std::optional<uint64_t> seed;    // Set if any value is random.
  std::vector<std::string> notes;  // What we chose for the user, as sentences.
};

// Returns the names of inputs, feeds, ports or nodes.
template <typename Named>
std::vector<std::string> NamesOf(const std::vector<Named>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

// What to do about a free axis whose size neither a flag nor a file gives.
enum class FreeAxes : uint8_t { kChoose, kRefuse };

// From the files, shapes, ranges, count and seed in `options`. Throws Error, saying what the model expects.
Samples MakeSamples(const ModelInputs& model, const ModelOptions& options, FreeAxes free_axes = FreeAxes::kChoose);

// Says that a widened sample was left out, since the golden does not run on it.
std::string NarrowGoldenNote(const Path& golden);

// For each input of `model`, its place among another model's input `names`: by name, else by order if they are as many.
std::vector<std::optional<size_t>> PairInputs(const std::vector<std::string>& names, const ModelInputs& model);

// The inputs of `model`, with what only `other` knows of them: fixed sizes, symbols, tables and dtypes.
// Make the samples from this, so that they suit both models.
ModelInputs Reconciled(const ModelInputs& model, const ModelInputs& other);

// Returns a gap if the target takes only one size on an axis that the golden leaves free, and so cannot stand in for
// it. There is none once `options` give shapes or data, since the user has then said which sizes matter.
std::vector<std::string> FrozenAxisGaps(const ModelInputs& target, const ModelInputs& golden,
                                        const ModelOptions& options);

// Returns the same values in the order, names and dtypes of `other`. Inputs pair by name, else by order. Throws
// Error if the two models' inputs do not correspond.
Sample AdaptSample(const Sample& sample, const ModelInputs& other);

// A model could not be loaded, or run on one sample. Other models and samples may still run.
class Rejected : public Error {
 public:
  using Error::Error;
};

// For work in which any Error may be due to the sample, as a runner that fails does not say.
template <typename Work>
auto RejectingOnError(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Rejected(error.what());
  }
}

// Returns what the work throws as Rejected, if anything.
template <typename Work>
std::optional<Rejected> RejectionOf(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Rejected& rejected) {
    return rejected;
  }
}

}  // namespace opdiff
