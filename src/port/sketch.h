// A few rows of each track, by which contents are compared before any tensor is read whole.

#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "port/pairs.h"

namespace opdiff::port {

// One number for each sampled row. Both sides sample the same tokens.
inline constexpr size_t kSampledRows = 8;
using Lanes = std::array<float, kSampledRows>;

// Tracks that are further apart than this are not partners by their content.
inline constexpr double kRelated = 0.5;
// The squared error of a row that is far off.
inline constexpr float kFarSquare = 0.25F;

struct Sketch {
  std::vector<Lanes> columns;  // Of a very wide track, only the first.
  Lanes squares{};
  Lanes sums{};
  Lanes weights{};  // One over the spread of each row. It is 0 for a row that the track lacks, or that is all zero.
  bool is_cut = false;
};

// By track. That of a tensor which cannot be read is empty, and `unreadable` is told why.
std::array<std::vector<Sketch>, 2> MakeSketches(const Port& port, WorkerPool& pool,
                                                std::vector<std::string>& unreadable);

// The squared relative error of each sampled row, or 0 where a side lacks the row.
struct RowErrors {
  Lanes squares{};

  // The geometric mean of the errors. A fault that spares some tokens, as most faults of masks and positions spare the
  // first, thus leaves a tensor near its partner. Unrelated tensors are at 1 or more.
  double Distance() const;
  // How many times as far off this is as the other, in the rows that both have. Nothing if there are none.
  std::optional<double> Over(const RowErrors& other) const;
  // Whether it is near in only a few rows, if in any.
  bool IsMostlyFar() const;
  bool HasRowBeyond(const RowErrors& other) const;
};

// Sets sketches against each other. It keeps the layouts for each pair of widths, so it is for one thread.
class SketchMatcher {
 public:
  struct Fit {
    Columns columns;  // Of the wide track.
    RowErrors errors;
  };

  // No row counts as nearer than a fraction of `floor`.
  explicit SketchMatcher(double floor);

  RowErrors Compare(const Sketch& a, const Columns& of_a, const Sketch& b, const Columns& of_b) const;
  // The layouts in which `wide` holds something near to `narrow`. They may be equally wide.
  std::vector<Fit> Search(const Sketch& narrow, const Sketch& wide);

 private:
  static constexpr size_t kProbes = 16;
  using Probes = std::array<uint32_t, kProbes>;
  struct Probed {
    Columns columns;
    Probes probes;
  };
  struct Layouts {
    Probes narrow;
    std::vector<std::vector<Probed>> wide;  // Each plain layout comes before its rotated ones.
  };

  const Layouts& LayoutsFor(size_t narrow, size_t wide);
  RowErrors Finish(const Lanes& differences, const Lanes& weights, const Sketch& a, const Sketch& b) const;
  double Probe(const Sketch& narrow, const Probes& of_narrow, const Sketch& wide, const Probes& of_wide,
               size_t count) const;

  float least_;
  std::map<std::pair<size_t, size_t>, Layouts> layouts_;
};

}  // namespace opdiff::port
