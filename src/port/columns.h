#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff::port {

// Some columns of a matrix in a regular order: those of a strided box. "576 + 3x64 + 2x1 + 32x2" starts at column 576,
// and takes from each of 3 heads of 64 first the even columns, then the odd ones.
struct Columns {
  struct Axis {
    int64_t size = 1;
    int64_t stride = 1;
    bool operator==(const Axis&) const = default;
  };

  int64_t start = 0;
  std::vector<Axis> axes;  // The last varies fastest.

  static Columns Range(int64_t start, int64_t count) { return {start, {{count, 1}}}; }
  // Nothing if the text has another form than Text gives, or names columns beyond `width`.
  static std::optional<Columns> Parse(std::string_view text, int64_t width);

  int64_t size() const;
  int64_t At(int64_t index) const;
  std::vector<uint32_t> List() const;
  bool IsRange() const { return axes.size() == 1 && axes[0].stride == 1; }
  bool IsAll(int64_t width) const { return IsRange() && axes[0].size == width; }
  std::string Text() const;
  // "columns 576-767". It is empty for all columns in their order.
  std::string Words(int64_t width) const;
  bool operator==(const Columns&) const = default;
};

// One way in which the columns of a narrow tensor may lie in a wide one.
struct Layout {
  Columns plain;
  std::vector<Columns> rotated;  // The same, if the two have RoPE's pairs in other places. The ends are the same.
};

// The regular ways: as one block, or as a block in each head. There are at most a few hundred.
std::vector<Layout> LayoutsOf(int64_t narrow, int64_t wide);

}  // namespace opdiff::port
