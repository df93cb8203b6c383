#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/ascend/graph.h"
#include "models/inputs.h"

namespace opdiff {

// How atc was told to leave sizes open.
enum class Dynamism : uint8_t { kNone, kBatch, kDims, kImageSize, kShape };

struct OpenAxis {
  size_t input = 0;
  size_t axis = 0;
  int64_t least = 0;
  int64_t most = INT64_MAX;
};

// Image preprocessing that is compiled into the model, so that one input takes pixels.
struct Aipp {
  enum class Pixels : uint8_t { kYuv420, kXrgb, kRgb, kGrey };

  size_t input = 0;
  Pixels pixels = Pixels::kRgb;
  int64_t height = 0;  // Of the source image. 0 means that of the input.
  int64_t width = 0;
  std::vector<std::string> ops;  // One, or one for each gear.
};

// What must be known of a compiled Ascend model to run it.
struct OmModel {
  Path path;
  ascend::CompiledModel compiled;
  ModelInputs inputs;  // Where there is an Aipp, as the source model had it.
  size_t output_count = 0;
  Dynamism dynamism = Dynamism::kNone;
  std::vector<OpenAxis> open_axes;  // In atc's order.
  std::vector<Shape> gears;         // Each as atc had it: a batch size, a height and width, or all open sizes.
  std::vector<Aipp> aipps;

  // Null if that input takes no pixels.
  const Aipp* AippOf(size_t input) const;
};

bool IsOmFile(const Path& path);

// Throws Error if the file is damaged, or the model is of a kind that cannot be fed.
OmModel ReadOm(const Path& path);

// What tells ais_bench these shapes, one for each input. Throws Error, listing the gears, if the model lacks them.
std::vector<std::string> ShapeArguments(const OmModel& model, const std::vector<Shape>& shapes);

}  // namespace opdiff
