// Convolutions as matrix products. With an image in the right layout, the inputs that one filter tap meets are one
// line of consecutive numbers. For a stride of 2, a padding of 1 and three taps, the input a b c d e f is laid out as
// the phases 0 b d f and a c e 0; the taps' lines are then 0 b d, a c e and b d f. With more axes a line runs over the
// ends of the rows, so the output is laid out with gaps there.
#include <map>

#include "diagnose/replay/products.h"
#include "measure/matrix.h"

namespace opdiff::replay {
namespace {

using Lengths = std::array<int64_t, 3>;

Lengths Spatial(const Shape& shape) {
  Require(shape.size() >= 3 && shape.size() <= 5);
  Lengths lengths = {1, 1, 1};
  std::copy_backward(shape.begin() + 2, shape.end(), lengths.end());
  return lengths;
}

// Padding and gaps come on top of what an array may hold.
constexpr uint64_t kMaxLaidOut = 4 * kMaxHeld;

size_t Volume(const Lengths& lengths) {
  const std::optional<uint64_t> volume = CountElements({lengths.begin(), lengths.end()});
  Require(volume && *volume > 0 && *volume <= kMaxLaidOut);
  return *volume;
}

// Calls `visit` with each place in a box, in row-major order.
template <typename Visit>
void ForEachPlace(const Lengths& box, Visit visit) {
  for (int64_t i = 0; i < box[0] * box[1] * box[2]; ++i)
    visit(Lengths{i / box[2] / box[1], i / box[2] % box[1], i % box[2]});
}

void Copy(const double* from, size_t from_step, size_t count, double* to, size_t to_step) {
  if (from_step == 1 && to_step == 1) {
    std::copy_n(from, count, to);
  } else {
    for (size_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

// Where the elements of one channel of the input, or of the output, are laid out.
struct Placement {
  struct Stretch {
    size_t plain;
    size_t laid;
    size_t length;
  };

  size_t channels = 0;  // Of one group.
  size_t plain_size = 0;
  size_t laid_size = 0;
  size_t step = 1;  // Between the plain elements of a stretch.
  std::vector<Stretch> stretches;

  // Returns zeros for so many channels, after `lead` others.
  std::vector<double> Room(size_t count, size_t lead = 0) const {
    Require(count * laid_size <= kMaxLaidOut);
    return std::vector<double>(lead + count * laid_size);
  }

  // So many channels are worked on at a time, so that they stay in the cache and no whole image is held.
  size_t Block() const { return std::clamp<size_t>(8 * kBlock / laid_size, 1, channels); }

  // Channels are counted through the whole batch.
  void Load(const Array& images, uint64_t channel, size_t count, double* laid) const {
    std::vector<double> plain(plain_size);
    for (const uint64_t end = channel + count; channel < end; ++channel, laid += laid_size) {
      images.Fill(channel * plain_size, plain_size, plain.data());
      for (const Stretch& stretch : stretches)
        Copy(&plain[stretch.plain], step, stretch.length, laid + stretch.laid, 1);
    }
  }

  // Writes a whole group.
  void Store(const double* laid, double* plain) const {
    for (size_t channel = 0; channel < channels; ++channel, laid += laid_size, plain += plain_size) {
      for (const Stretch& stretch : stretches)
        Copy(laid + stretch.laid, 1, stretch.length, plain + stretch.plain, step);
    }
  }
};

// The three convolutions share this layout, and work on one group of one sample at a time.
class Geometry {
 public:
  Geometry(const Shape& input, const Shape& filters, const Shape& output, const Window& window) : window_(window) {
    const Lengths kernel = Spatial(filters);
    const Lengths outputs = Spatial(output);
    Require(input.size() == filters.size() && input.size() == output.size() && input[1] % filters[1] == 0 &&
            filters[0] % (input[1] / filters[1]) == 0 && Volume(kernel) <= kMaxHeld);
    groups_ = static_cast<size_t>(input[1] / filters[1]);
    for (size_t axis = 0; axis < 3; ++axis)
      box_[axis] = outputs[axis] + (kernel[axis] - 1) * window.dilation[axis] / window.stride[axis];
    out_ = {static_cast<size_t>(filters[0]) / groups_, Volume(outputs), Volume(box_)};
    in_ = {static_cast<size_t>(filters[1]), Volume(Spatial(input)), 0, static_cast<size_t>(window.stride[2])};
    // Gaps take time like elements, and a filter that is far larger than its output makes little else.
    Require(out_.laid_size <= 64 * out_.plain_size || out_.laid_size * Volume(kernel) <= 64 * kMaxHeld);
    ForEachPlace({outputs[0], outputs[1], 1}, [&](const Lengths& row) {
      const auto width = static_cast<size_t>(outputs[2]);
      out_.stretches.push_back({out_.stretches.size() * width, Offset(box_, row), width});
    });
    span_ = out_.stretches.back().laid + out_.stretches.back().length;
    AddTaps(kernel, Spatial(input));
  }

  size_t groups() const { return groups_; }
  size_t input_size() const { return in_.channels * in_.plain_size; }
  size_t output_size() const { return out_.channels * out_.plain_size; }
  size_t filters_size() const { return out_.channels * filter_size(); }

  // `group` counts through the whole batch, here and below.
  void Forward(const Array& input, const double* filters, uint64_t group, double* output) const {
    std::vector<double> sums = out_.Room(out_.channels);
    ForEachInputBlock(input, group, [&](const Lines& lines, size_t column) {
      Matrices().add_product(out_.channels, {filters + column, filter_size()}, lines, {sums.data(), out_.laid_size});
    });
    out_.Store(sums.data(), output);
  }

  void AddToFilters(const Array& input, const Array& gradient, uint64_t group, double* filters) const {
    std::vector<double> laid = out_.Room(out_.channels);
    out_.Load(gradient, group * out_.channels, out_.channels, laid.data());
    ForEachInputBlock(input, group, [&](const Lines& lines, size_t column) {
      Matrices().add_dots(out_.channels, {laid.data(), out_.laid_size}, lines, {filters + column, filter_size()});
    });
  }

  // Each phase of the input gathers from its own taps. Their lines start before a channel, among the zeros that end
  // the previous one.
  void BackToInput(const Array& gradient, const double* filters, uint64_t group, double* input) const {
    const size_t plane = out_.laid_size;
    const size_t lead = plane - span_;
    std::vector<double> sums = in_.Room(in_.channels);
    std::vector<double> laid = out_.Room(out_.Block(), lead);
    std::vector<std::vector<Line>> by_phase(in_.laid_size / plane);
    for (size_t channel = 0; channel < out_.Block(); ++channel) {
      for (size_t tap = 0; tap < taps_.size(); ++tap)
        by_phase[taps_[tap] / plane].push_back(
            {lead + channel * plane - taps_[tap] % plane, channel * filter_size() + tap});
    }
    for (size_t first = 0; first < out_.channels; first += out_.Block()) {
      const size_t count = std::min(out_.Block(), out_.channels - first);
      out_.Load(gradient, group * out_.channels + first, count, laid.data() + lead);
      for (size_t phase = 0; phase < by_phase.size(); ++phase) {
        const auto lines = std::span(by_phase[phase]).first(by_phase[phase].size() / out_.Block() * count);
        Matrices().add_product(in_.channels, {filters + first * filter_size(), taps_.size()},
                               {laid.data(), lines, plane}, {sums.data() + phase * plane, in_.laid_size});
      }
    }
    in_.Store(sums.data(), input);
  }

 private:
  static size_t Offset(const Lengths& box, const Lengths& place) {
    return static_cast<size_t>((place[0] * box[1] + place[1]) * box[2] + place[2]);
  }

  size_t filter_size() const { return in_.channels * taps_.size(); }

  void AddTaps(const Lengths& kernel, const Lengths& input) {
    std::map<Lengths, size_t> starts;
    ForEachPlace(kernel, [&](const Lengths& tap) {
      Lengths phase;
      Lengths shift;
      for (size_t axis = 0; axis < 3; ++axis) {
        phase[axis] = tap[axis] * window_.dilation[axis] % window_.stride[axis];
        shift[axis] = tap[axis] * window_.dilation[axis] / window_.stride[axis];
      }
      const auto [start, is_new] = starts.try_emplace(phase, in_.laid_size);
      if (is_new) AddPhase(phase, input);
      taps_.push_back(start->second + Offset(box_, shift));
    });
  }

  void AddPhase(const Lengths& phase, const Lengths& input) {
    const auto source = [&](size_t axis, int64_t place) {
      return place * window_.stride[axis] + phase[axis] - window_.padding[axis];
    };
    int64_t first = 0;
    int64_t end = box_[2];
    while (first < end && source(2, first) < 0) ++first;
    while (first < end && source(2, end - 1) >= input[2]) --end;
    ForEachPlace({box_[0], box_[1], first < end ? 1 : 0}, [&](const Lengths& row) {
      const Lengths from = {source(0, row[0]), source(1, row[1]), source(2, first)};
      if (from[0] < 0 || from[0] >= input[0] || from[1] < 0 || from[1] >= input[1]) return;
      in_.stretches.push_back({Offset(input, from), in_.laid_size + Offset(box_, {row[0], row[1], first}),
                               static_cast<size_t>(end - first)});
    });
    in_.laid_size += out_.laid_size;
    Require(in_.laid_size <= kMaxLaidOut && in_.stretches.size() <= kMaxHeld);
  }

  // Calls `visit` with the lines of a few channels, and the column of the filters at which those channels start.
  template <typename Visit>
  void ForEachInputBlock(const Array& input, uint64_t group, Visit visit) const {
    std::vector<double> laid = in_.Room(in_.Block());
    std::vector<Line> lines;
    for (size_t channel = 0; channel < in_.Block(); ++channel) {
      for (const size_t tap : taps_) lines.push_back({channel * in_.laid_size + tap, lines.size()});
    }
    for (size_t first = 0; first < in_.channels; first += in_.Block()) {
      const size_t count = std::min(in_.Block(), in_.channels - first);
      in_.Load(input, group * in_.channels + first, count, laid.data());
      visit(Lines{laid.data(), std::span(lines).first(count * taps_.size()), span_}, first * taps_.size());
    }
  }

  Window window_;
  size_t groups_ = 1;
  Lengths box_ = {};  // Of one phase, and of the output with its gaps.
  size_t span_ = 0;   // From the first output to the last.
  Placement in_;
  Placement out_;
  std::vector<size_t> taps_;  // Where the line of each starts.
};

}  // namespace

Array Convolve(const Array& input, const Array& filters, const Window& window, const Shape& output) {
  const Geometry geometry(input.shape(), filters.shape(), output, window);
  Shape shape = output;
  shape[0] = input.Length(0);
  shape[1] = filters.Length(0);
  return Array::ByRows(shape, geometry.output_size(), [=](uint64_t first, size_t count, double* out) {
    for (uint64_t group = first; group < first + count; ++group, out += geometry.output_size())
      geometry.Forward(input, &filters.Whole()[group % geometry.groups() * geometry.filters_size()], group, out);
  });
}

Array ConvolveBackToInput(const Array& gradient, const Array& filters, const Window& window, const Shape& input) {
  const Geometry geometry(input, filters.shape(), gradient.shape(), window);
  return Array::ByRows(input, geometry.input_size(), [=](uint64_t first, size_t count, double* out) {
    for (uint64_t group = first; group < first + count; ++group, out += geometry.input_size())
      geometry.BackToInput(gradient, &filters.Whole()[group % geometry.groups() * geometry.filters_size()], group, out);
  });
}

Array ConvolveBackToFilters(const Array& input, const Array& gradient, const Window& window, const Shape& filters) {
  const Geometry geometry(input.shape(), filters, gradient.shape(), window);
  return Array::ByRows(filters, geometry.groups() * geometry.filters_size(), [=](uint64_t, size_t, double* out) {
    for (uint64_t group = 0; group < static_cast<uint64_t>(input.Length(0)) * geometry.groups(); ++group)
      geometry.AddToFilters(input, gradient, group, out + group % geometry.groups() * geometry.filters_size());
  });
}

}  // namespace opdiff::replay
