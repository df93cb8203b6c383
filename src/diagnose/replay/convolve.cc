#include "diagnose/replay/products.h"

namespace opdiff::replay {
namespace {

using Lengths = std::array<int64_t, 3>;

Lengths Spatial(const Shape& shape) {
  Require(shape.size() >= 3 && shape.size() <= 5);
  Lengths lengths = {1, 1, 1};
  std::copy_backward(shape.begin() + 2, shape.end(), lengths.end());
  return lengths;
}

int64_t Volume(const Lengths& lengths) { return lengths[0] * lengths[1] * lengths[2]; }

// Consecutive outputs along the last axis that one filter tap touches.
struct Stretch {
  int64_t tap;
  int64_t input;
  int64_t output;
  int64_t length;
};

// The three convolutions differ only in what they do with each product, so they share this walk over one sample.
class Walk {
 public:
  Walk(const Shape& input, const Shape& filters, const Shape& output, const Window& window)
      : input_plane_(Volume(Spatial(input))),
        output_plane_(Volume(Spatial(output))),
        taps_(Volume(Spatial(filters))),
        in_channels_(input[1]),
        out_channels_(filters[0]),
        group_width_(filters[1]),
        step_(window.stride[2]) {
    Require(input.size() == filters.size() && input.size() == output.size() && in_channels_ % group_width_ == 0 &&
            out_channels_ % (in_channels_ / group_width_) == 0);
    Require(std::max({input_size(), output_size(), filters_size(),
                      static_cast<uint64_t>(taps_ * (output_plane_ / output.back()))}) <= kMaxHeld);
    AddStretches(Spatial(input), Spatial(filters), Spatial(output), window);
  }

  uint64_t input_size() const { return static_cast<uint64_t>(in_channels_ * input_plane_); }
  uint64_t output_size() const { return static_cast<uint64_t>(out_channels_ * output_plane_); }
  uint64_t filters_size() const { return static_cast<uint64_t>(out_channels_ * group_width_ * taps_); }

  // Calls product(filter index, input index, output index).
  template <typename Product>
  void Run(Product product) const {
    const int64_t outputs_in_group = out_channels_ / (in_channels_ / group_width_);
    for (int64_t out = 0; out < out_channels_; ++out) {
      for (int64_t in = 0; in < group_width_; ++in) {
        const int64_t filter = (out * group_width_ + in) * taps_;
        const int64_t input = (out / outputs_in_group * group_width_ + in) * input_plane_;
        for (const Stretch& stretch : stretches_) {
          for (int64_t i = 0; i < stretch.length; ++i) {
            product(filter + stretch.tap, input + stretch.input + i * step_, out * output_plane_ + stretch.output + i);
          }
        }
      }
    }
  }

 private:
  void AddStretches(const Lengths& input, const Lengths& kernel, const Lengths& output, const Window& window) {
    const auto source = [&](size_t axis, int64_t place, int64_t tap) {
      return place * window.stride[axis] - window.padding[axis] + tap * window.dilation[axis];
    };
    for (int64_t tap = 0; tap < taps_; ++tap) {
      int64_t first = 0;
      int64_t end = output[2];
      while (first < end && source(2, first, tap % kernel[2]) < 0) ++first;
      while (first < end && source(2, end - 1, tap % kernel[2]) >= input[2]) --end;
      for (int64_t line = 0; first < end && line < output[0] * output[1]; ++line) {
        const int64_t z = source(0, line / output[1], tap / kernel[2] / kernel[1]);
        const int64_t y = source(1, line % output[1], tap / kernel[2] % kernel[1]);
        if (z < 0 || z >= input[0] || y < 0 || y >= input[1]) continue;
        Add({tap, (z * input[1] + y) * input[2] + source(2, first, tap % kernel[2]), line * output[2] + first,
             end - first});
      }
    }
  }

  void Add(const Stretch& next) {
    Stretch* last = stretches_.empty() ? nullptr : &stretches_.back();
    if (last != nullptr && last->tap == next.tap && last->output + last->length == next.output &&
        last->input + last->length * step_ == next.input) {
      last->length += next.length;
    } else {
      stretches_.push_back(next);
    }
  }

  int64_t input_plane_;
  int64_t output_plane_;
  int64_t taps_;
  int64_t in_channels_;
  int64_t out_channels_;
  int64_t group_width_;
  int64_t step_;
  std::vector<Stretch> stretches_;
};

std::vector<double> Sample(const Array& batch, uint64_t index, uint64_t size) {
  std::vector<double> sample(size);
  batch.Fill(index * size, size, sample.data());
  return sample;
}

}  // namespace

Array Convolve(const Array& input, const Array& filters, const Window& window, const Shape& output) {
  const Walk walk(input.shape(), filters.shape(), output, window);
  Shape shape = output;
  shape[0] = input.Length(0);
  shape[1] = filters.Length(0);
  return Array::ByRows(shape, walk.output_size(), [=](uint64_t first, size_t count, double* out) {
    const double* w = filters.Whole().data();
    for (size_t i = 0; i < count; ++i, out += walk.output_size()) {
      const std::vector<double> x = Sample(input, first + i, walk.input_size());
      walk.Run([w, x = x.data(), out](int64_t filter, int64_t from, int64_t to) { out[to] += w[filter] * x[from]; });
    }
  });
}

Array ConvolveBackToInput(const Array& gradient, const Array& filters, const Window& window, const Shape& input) {
  const Walk walk(input, filters.shape(), gradient.shape(), window);
  return Array::ByRows(input, walk.input_size(), [=](uint64_t first, size_t count, double* out) {
    const double* w = filters.Whole().data();
    for (size_t i = 0; i < count; ++i, out += walk.input_size()) {
      const std::vector<double> g = Sample(gradient, first + i, walk.output_size());
      walk.Run([w, g = g.data(), out](int64_t filter, int64_t from, int64_t to) { out[from] += w[filter] * g[to]; });
    }
  });
}

Array ConvolveBackToFilters(const Array& input, const Array& gradient, const Window& window, const Shape& filters) {
  const Walk walk(input.shape(), filters, gradient.shape(), window);
  return Array::ByRows(filters, walk.filters_size(), [=](uint64_t /*first*/, size_t /*count*/, double* out) {
    for (uint64_t i = 0; i < static_cast<uint64_t>(input.Length(0)); ++i) {
      const std::vector<double> x = Sample(input, i, walk.input_size());
      const std::vector<double> g = Sample(gradient, i, walk.output_size());
      walk.Run([&](int64_t filter, int64_t from, int64_t to) {
        out[filter] += x[static_cast<size_t>(from)] * g[static_cast<size_t>(to)];
      });
    }
  });
}

}  // namespace opdiff::replay
