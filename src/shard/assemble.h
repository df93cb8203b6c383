

#pragma once

#include <functional>
#include <vector>

#include "shard/side.h"
#include "tensor/tensor.h"

namespace opdiff::shard {

// Makes the shape, the statistics or the lazy tensor that a cell has in some form.

// Nothing if the members' shapes do not go together in that form. The functions below need them to.
std::optional<Shape> ShapeOf(const Cell& cell, const Form& form);

// What is known of a tensor without its elements. A partial sum leaves only the mean.
struct Statistics {
  std::array<std::optional<double>, kStatisticCount> numbers;
  double elements = 0;
  double term_size = 0;  // The root mean square of a sum's largest term, to judge its mean by.
};
Statistics StatisticsOf(const Cell& cell, const Form& form);
Statistics StatisticsOf(const Value& value);
// Of all parts' or members' elements taken together.
Statistics Pooled(const std::vector<Statistics>& parts);
Statistics PooledStatistics(const Cell& cell);

// Gives a member's tensor. Throws Error.
using Opener = std::function<TensorPtr(size_t member)>;
TensorPtr OpenMember(const Cell& cell, size_t member);
TensorPtr Assembled(const Cell& cell, const Form& form, const Opener& open);
TensorPtr Assembled(const Cell& cell, const Form& form);

// Whether every member's elements were kept.
bool HasElements(const Cell& cell);

// The picks that give different tensors of this form: together they take in every member.
std::vector<size_t> Picks(const Cell& cell, const Form& form);

// "[8, 32] on ranks 0 and 1, [7, 32] on rank 2".
std::string ShapesText(const Cell& cell);

}  // namespace opdiff::shard
