// A quantized tensor reads as the float32 numbers that its codes stand for, and can also tell how they were coded.

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/metadata.h"
#include "tensor/tensor.h"

namespace opdiff {

// What the codes of one group of elements stand for.
struct CodeGrid {
  float scale = 0;
  float zero = 0;
  float offset = 0;

  float Of(float level) const { return (level - zero) * scale + offset; }
};

struct CodeFormat {
  std::string name;  // "Q4_K", "gptq int4".
  int bits = 8;
  std::vector<float> levels;  // By code. It is empty where each code is its own level.
  uint64_t group = 0;         // So many neighbours share a scale. It is 0 where a whole row may.
  bool spans_rows = false;    // Several rows share a scale.
  bool nearest = false;       // Its writers always take the nearest code, where others may calibrate.
  bool refits = false;        // Its writer fits each group's scale anew to the elements that matter most.
  bool transposed = false;    // The float model has the last two axes exchanged.
  float global_scale = 1;     // A factor of all its scales, which is stored apart from them.
  Metadata needs;             // What the model's quantization_config must say, for a loader to decode it so.

  float Level(uint8_t code) const { return levels.empty() ? static_cast<float>(code) : levels[code]; }
};

// The four-bit floats of MXFP4 and NVFP4, by code.
std::vector<float> Float4Levels();
// Every value of a type of one byte, by code.
std::vector<float> LevelsOf(DType dtype);

// One element, as it is stored.
struct Coded {
  uint8_t code = 0;
  CodeGrid grid;
};

class QuantizedTensor : public Tensor {
 public:
  QuantizedTensor(Shape shape, CodeFormat format)
      : Tensor(DType::kFloat32, std::move(shape)), format_(std::move(format)) {}

  const CodeFormat& format() const { return format_; }
  void Read(uint64_t first, size_t count, std::byte* out) const final;
  // The same elements as Read gives. Throws Error.
  std::vector<Coded> ReadCoded(uint64_t first, size_t count) const;

 protected:
  // Neighbouring elements. Element i has grids[(lead + i) / group], or grids[groups[i]] if those are listed.
  struct Stretch {
    const uint8_t* codes = nullptr;
    size_t count = 0;
    const CodeGrid* grids = nullptr;
    size_t group = 1;
    size_t lead = 0;
    const uint16_t* groups = nullptr;
  };
  using Visitor = std::function<void(const Stretch&)>;

 private:
  // Shows the range, which is not empty, from its start to its end.
  virtual void Unpack(uint64_t first, size_t count, const Visitor& visit) const = 0;

  CodeFormat format_;
};

using QuantizedPtr = std::shared_ptr<const QuantizedTensor>;

}  // namespace opdiff
