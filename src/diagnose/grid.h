#pragma once

#include "diagnose/settings.h"
#include "tensor/tensor.h"

// What the elements of a tensor show of having been rounded to a grid. Reading them may throw Error.
namespace opdiff {

// Healthy layers reach 1.3 times the median ratio of measured to predicted noise.
inline constexpr double kNoiseSpread = 2.5;
// So many layers vouch for each other.
inline constexpr size_t kFewestLayers = 3;

// The largest error of an element, over the tensor's largest magnitude.
double HalfStep(Quantization format);

// Rounding to a grid keeps the order of the numbers that share a scale, and merges some. Training, noise or other
// weights change the order, and a factor or a cast to 16 bits merges none that are far apart.
struct GridSigns {
  uint64_t merged = 0;
  uint64_t reordered = 0;

  bool KeepsOrder() const { return 10 * reordered <= merged; }
};
// From a corner of two matrices, along its rows or its columns, whichever looks more like a grid.
GridSigns SignsOf(const Tensor& target, const Tensor& golden);

// The share of a matrix's error that factors would explain, one for each group of neighbours. Rounding to the nearest
// code leaves a sixteenth of its error there, and a scale that does not belong to the codes leaves nearly all of it.
double ShareOfScales(const Tensor& target, const Tensor& golden);
// Some quantizers clip each group a little, and then do so in all layers.
inline constexpr double kLeastWrongShare = 0.25;
inline constexpr double kSurelyWrongShare = 0.5;

// The share of the noise of one scale for the whole tensor which is left if each row has a scale of its own.
double ShareByRows(const Tensor& tensor);

}  // namespace opdiff
