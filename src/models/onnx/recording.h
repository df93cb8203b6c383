#pragma once

#include <map>
#include <string>

#include "models/onnx/codes.h"
#include "models/onnx/runtime.h"
#include "run/run.h"

namespace opdiff {

// Every tensor of one run of a graph. The model must outlive it.
class Recording {
 public:
  Recording(const OnnxModel& model, StoredValues values);

  const OnnxModel& model() const { return model_; }
  const OnnxGraph& graph() const { return model_.graph; }
  const StoredValues& values() const { return values_; }
  const StoredValue& Stored(const std::string& tensor) const { return values_.at(tensor); }

  // Null unless the tensor holds codes.
  const Grid* GridOfCodes(const std::string& tensor) const;
  // The same, or the grid that it was just decoded from.
  const Grid* GridOfNumbers(const std::string& tensor) const;

  // The numbers that `value`, in the place of that tensor, stands for.
  TensorPtr Numbers(const std::string& tensor, const StoredValue& value) const;
  TensorPtr Numbers(const std::string& tensor) const { return Numbers(tensor, Stored(tensor)); }
  // The other way round: as many numbers as the tensor has, in its type and shape.
  TensorPtr Encoded(const std::string& tensor, TensorPtr numbers) const;

  // An operator for each input and constant output, and for each node that depends on an input. Codes appear as the
  // numbers that they stand for, and weights not at all.
  Run ToRun() const;

 private:
  const OnnxModel& model_;
  StoredValues values_;
  std::map<std::string, Grid> grids_;
};

}  // namespace opdiff
