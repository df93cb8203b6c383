#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tensor/tensor.h"

namespace opdiff {

// Held in memory, since each row of a product may need all of it.
struct Multiplier {
  enum class Place : uint8_t { kLeft, kRight };

  Place place = Place::kRight;
  size_t rows = 0;
  size_t columns = 0;
  std::vector<double> numbers;  // Row by row.
};

// As numpy.matmul gives it; nothing if the two do not fit.
std::optional<Shape> ProductShape(Shape shape, const Multiplier& matrix);

// matrix @ tensor or tensor @ matrix, lazily: float64 for a float64 tensor, else float32. The tensor is real, and
// fits the matrix.
TensorPtr Multiplied(const TensorPtr& tensor, std::shared_ptr<const Multiplier> matrix);

}  // namespace opdiff
