#include "tensor/layout.h"

#include <gmock/gmock.h>

#include <numeric>

#include "support/error_text.h"
#include "support/seeded_property.h"
#include "support/tensor_values.h"
#include "tensor/derived.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

using enum Layout;
using testing::HasSubstr;

// From the indices of a logical element to those of the stored one.
using Formula = std::function<Shape(const Shape&)>;

int64_t Tiles(int64_t size, int64_t tile) { return (size + tile - 1) / tile; }

Shape IndicesOf(uint64_t element, const Shape& shape) {
  Shape indices(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; element /= shape[axis]) indices[axis] = element % shape[axis];
  return indices;
}

size_t PlaceOf(const Shape& indices, const Shape& shape) {
  size_t place = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) place = place * shape[axis] + indices[axis];
  return place;
}

Shape Reordered(const Shape& sizes, std::string_view from, std::string_view to) {
  Shape reordered;
  for (const char letter : to) reordered.push_back(sizes[from.find(letter)]);
  return reordered;
}

// All of it is noise, the padding too.
TensorPtr Noise(const Shape& shape, DType dtype) {
  return MakeMemoryTensor(dtype, shape, NoiseBytes(*CountElements(shape) * SizeOf(dtype)));
}

DType DrawDType() {
  constexpr DType kDTypes[] = {DType::kInt8, DType::kFloat16, DType::kFloat32, DType::kInt64, DType::kComplex128};
  return kDTypes[Draw(0, 4)];
}

int64_t DrawTile() { return 8 << Draw(0, 2); }

bool Follows(const Tensor& view, const Tensor& stored, const Formula& formula, uint64_t first, uint64_t count) {
  const std::string bytes = StoredBytes(stored);
  const size_t size = SizeOf(stored.dtype());
  std::string expected;
  for (uint64_t element = first; element < first + count; ++element) {
    expected.append(bytes, PlaceOf(formula(IndicesOf(element, view.shape())), stored.shape()) * size, size);
  }
  return StoredBytes(view, first, count) == expected;
}

// The whole view, and some range of it.
void Check(const TensorPtr& view, const Shape& shape, const Tensor& stored, const Formula& formula) {
  RC_ASSERT(ShapeText(view->shape()) == ShapeText(shape));
  RC_ASSERT(Follows(*view, stored, formula, 0, view->elements()));
  const auto first = Draw<uint64_t>(0, view->elements());
  RC_ASSERT(Follows(*view, stored, formula, first, Draw<uint64_t>(0, view->elements() - first)));
}

// `shape` and the formula have the axes `own`. The view is asked for in one of the `layouts`.
void CheckInAnyOrder(const TensorPtr& stored, LayoutChange change, std::string_view own, const Shape& shape,
                     const std::vector<Layout>& layouts, const Formula& formula) {
  change.to = layouts[Draw<size_t>(0, layouts.size() - 1)];
  const std::string order = LayoutName(change.to);
  change.shape = Reordered(shape, own, order);
  Check(ConvertLayout(stored, change, "x"), *change.shape, *stored,
        [&](const Shape& indices) { return formula(Reordered(indices, order, own)); });
}

TEST(Layout, Nc1hwc0FollowsItsFormula) {
  ExpectAlways(200, [] {
    const int64_t c0 = DrawTile();
    const Shape x = {Draw(1, 2), Draw(1, 70), Draw(1, 5), Draw(1, 9)};
    const TensorPtr stored = Noise({x[0], Tiles(x[1], c0), x[2], x[3], c0}, DrawDType());
    CheckInAnyOrder(stored, {kNc1hwc0}, "NCHW", x, {kNchw, kNhwc, kHwcn}, [&](const Shape& i) {
      return Shape{i[0], i[1] / c0, i[2], i[3], i[1] % c0};
    });
  });
}

TEST(Layout, Ndc1hwc0FollowsItsFormula) {
  ExpectAlways(120, [] {
    const int64_t c0 = DrawTile();
    const Shape x = {Draw(1, 2), Draw(1, 40), Draw(1, 3), Draw(1, 4), Draw(1, 6)};
    const TensorPtr stored = Noise({x[0], x[2], Tiles(x[1], c0), x[3], x[4], c0}, DrawDType());
    CheckInAnyOrder(stored, {kNdc1hwc0}, "NCDHW", x, {kNcdhw, kNdhwc, kDhwcn},
                    [&](const Shape& i) { return Shape{i[0], i[2], i[1] / c0, i[3], i[4], i[1] % c0}; });
  });
}

TEST(Layout, FractalNzFollowsItsFormulaAtAnyRank) {
  ExpectAlways(150, [] {
    const int64_t k0 = DrawTile();
    Shape x(Draw<size_t>(0, 3));
    for (int64_t& size : x) size = Draw(1, 2);
    Shape tiles = x;
    x.insert(x.end(), {Draw(1, 35), Draw(1, 70)});
    tiles.insert(tiles.end(), {Tiles(x.back(), k0), Tiles(x.end()[-2], 16), 16, k0});
    const TensorPtr stored = Noise(tiles, DrawDType());
    Check(ConvertLayout(stored, {kFractalNz, 0, kNd, x}, "x"), x, *stored, [&](const Shape& i) {
      Shape place(i.begin(), i.end() - 2);
      place.insert(place.end(), {i.back() / k0, i.end()[-2] / 16, i.end()[-2] % 16, i.back() % k0});
      return place;
    });
  });
}

struct Weights {
  int64_t groups;
  int64_t c0;
  int64_t ng = Draw(1, groups == 1 ? 40 : 18);
  int64_t cg = Draw(1, groups == 1 ? 40 : 9);
  int64_t h = Draw(1, 2);
  int64_t w = Draw(1, 3);
  int64_t e = std::min(groups, std::lcm(std::lcm(cg, c0) / cg, std::lcm(ng, 16) / ng));
  int64_t c1 = Tiles(e * cg, c0);
  Shape logical = {groups * ng, cg, h, w};
  Shape stored = {Tiles(groups, e) * c1 * h * w, Tiles(e* ng, 16), 16, c0};

  Shape operator()(const Shape& i) const {
    const int64_t g = i[0] / ng;
    const int64_t c = g % e * cg + i[1];
    const int64_t n = g % e * ng + i[0] % ng;
    return {((g / e * c1 + c / c0) * h + i[2]) * w + i[3], n / 16, n % 16, c % c0};
  }
};

int64_t DrawGroups() { return Draw(0, 1) == 0 ? 1 : Draw(2, 20); }

TEST(Layout, FractalZFollowsItsFormulaWithAnyGroups) {
  ExpectAlways(200, [] {
    const Weights weights{DrawGroups(), DrawTile()};
    CheckInAnyOrder(Noise(weights.stored, DrawDType()), {kFractalZ, static_cast<uint32_t>(weights.groups)}, "NCHW",
                    weights.logical, {kNchw, kNhwc, kHwcn}, weights);
  });
}

TEST(Layout, WritesFractalZWithZerosForPadding) {
  ExpectAlways(80, [] {
    const Weights weights{DrawGroups(), 16};
    const Layout from = std::vector{kNchw, kNhwc, kHwcn}[Draw(0, 2)];
    const TensorPtr plain = Noise(Reordered(weights.logical, "NCHW", LayoutName(from)), DType::kInt8);
    const std::string bytes = StoredBytes(*plain);
    std::string expected(*CountElements(weights.stored), '\0');
    for (size_t i = 0; i < bytes.size(); ++i) {
      expected[PlaceOf(weights(Reordered(IndicesOf(i, plain->shape()), LayoutName(from), "NCHW")), weights.stored)] =
          bytes[i];
    }
    const TensorPtr view = ConvertLayout(plain, {from, static_cast<uint32_t>(weights.groups), kFractalZ}, "x");
    RC_ASSERT(ShapeText(view->shape()) == ShapeText(weights.stored));
    const auto first = Draw<size_t>(0, expected.size());
    RC_ASSERT(StoredBytes(*view, 0, first) + StoredBytes(*view, first, expected.size() - first) == expected);
  });
}

TEST(Layout, PlainLayoutsArePermutations) {
  ExpectAlways(150, [] {
    const std::vector<Layout> layouts =
        Draw(0, 1) == 0 ? std::vector{kNchw, kNhwc, kHwcn, kChwn} : std::vector{kNcdhw, kNdhwc, kDhwcn, kDhwnc};
    const Layout from = layouts[Draw(0, 3)];
    Shape x(LayoutName(from).size());
    for (int64_t& size : x) size = Draw(1, 3);
    x.back() = Draw(1, 20);
    x[1] = Draw(1, 20);
    CheckInAnyOrder(Noise(x, DrawDType()), {from}, LayoutName(from), x, layouts, [](const Shape& i) { return i; });
  });
}

TEST(Views, SlicesJoinIntoTheWholeAgain) {
  ExpectAlways(200, [] {
    const Shape x = {Draw(1, 4), Draw(1, 20), Draw(1, 4), Draw(1, 5)};
    const TensorPtr stored = Noise({x[0], Tiles(x[1], 8), x[2], x[3], 8}, DrawDType());
    const TensorPtr whole = ConvertLayout(stored, {kNc1hwc0}, "x");
    const auto axis = Draw<size_t>(0, 3);
    std::vector<TensorPtr> parts;
    for (int64_t start = 0; start < x[axis]; start += parts.back()->shape()[axis]) {
      parts.push_back(Sliced(Cropped(whole, x), axis, start, Draw<int64_t>(parts.empty() ? 0 : 1, x[axis] - start)));
    }
    Check(Concatenated(parts, axis), x, *stored, [](const Shape& i) {
      return Shape{i[0], i[1] / 8, i[2], i[3], i[1] % 8};
    });
  });
}

TEST(Layout, ALargeTensorIsReadOnceInFewBoundedPieces) {
  const auto check = [](Layout layout, const Shape& tiles, const Shape& shape, const Formula& formula) {
    const TensorPtr stored = Noise(tiles, DType::kFloat16);
    std::vector<size_t> reads;
    const TensorPtr counted =
        Computed(stored->dtype(), tiles, Access::kRandom, [&](uint64_t first, size_t count, std::byte* out) {
          reads.push_back(count);
          stored->Read(first, count, out);
        });
    const TensorPtr view = ConvertLayout(counted, {layout, 0, kNd, shape}, "x");
    EXPECT_TRUE(Follows(*view, *stored, formula, 0, view->elements()));
    EXPECT_LE(std::accumulate(reads.begin(), reads.end(), size_t{0}), stored->elements());
    EXPECT_THAT(reads, testing::AllOf(testing::SizeIs(testing::Le(8U)), testing::Each(testing::Le(128U << 10))));
  };
  check(kNc1hwc0, {1, 3, 70, 70, 16}, {1, 44, 70, 70}, [](const Shape& i) {
    return Shape{0, i[1] / 16, i[2], i[3], i[1] % 16};
  });
  check(kFractalNz, {32, 26, 16, 16}, {410, 500}, [](const Shape& i) {
    return Shape{i[1] / 16, i[0] / 16, i[0] % 16, i[1] % 16};
  });
}

TEST(Layout, FindsTheOrderOfAxesAndIgnoresOnes) {
  const TensorPtr stored = Noise({1, 2, 1, 5, 16}, DType::kFloat16);
  const auto read = [&](Layout to, const Shape& shape) {
    return StoredBytes(*ConvertLayout(stored, {kNc1hwc0, 0, to, shape}, "x"));
  };
  EXPECT_EQ(read(kNd, {1, 1, 5, 20}), read(kNhwc, {1, 1, 5, 20}));
  EXPECT_NE(read(kNd, {1, 1, 5, 20}), read(kNchw, {1, 20, 1, 5}));
  for (const Shape& shape : {Shape{1, 20, 5}, Shape{20, 5}, Shape{1, 20, 5, 1}, Shape{1, 1, 20, 1, 5}}) {
    EXPECT_EQ(read(kNd, shape), read(kNchw, {1, 20, 1, 5})) << ShapeText(shape);
  }
  const TensorPtr matrices = Noise({6, 2, 1, 16, 16}, DType::kFloat16);
  EXPECT_EQ(StoredBytes(*ConvertLayout(matrices, {kFractalNz, 0, kNd, Shape{2, 3, 1, 20}}, "x")),
            StoredBytes(*ConvertLayout(matrices, {kFractalNz, 0, kNd, Shape{6, 1, 20}}, "x")));
}

TEST(Layout, AMatrixOfOneTileKeepsItsRowsAndColumns) {
  for (const Layout layout : {kFractalNz, *ParseLayout("FRACTAL_NZ_C0_16")}) {
    const TensorPtr stored = Noise({3, 1, 1, 16, 16}, DType::kFloat16);
    for (int64_t rows = 1; rows <= 16; ++rows) {
      for (int64_t columns = 1; columns <= 16; ++columns) {
        const TensorPtr view = ConvertLayout(stored, {layout, 0, kNd, Shape{3, rows, columns}}, "x");
        const Formula formula = [](const Shape& i) { return Shape{i[0], 0, 0, i[1], i[2]}; };
        EXPECT_TRUE(Follows(*view, *stored, formula, 0, view->elements())) << rows << " by " << columns;
      }
    }
    EXPECT_THAT(ErrorText([&] {
                  ConvertLayout(stored, {layout, 0, kNd, Shape{3, 8}}, "x");
                }),
                HasSubstr("a row or a column"));
  }
}

TEST(Layout, AMatrixInFractalZIsKByN) {
  ExpectAlways(150, [] {
    const int64_t c0 = DrawTile();
    const Shape x = {Draw(1, 40), Draw(1, 40)};
    const TensorPtr stored = Noise({Tiles(x[0], c0), Tiles(x[1], 16), 16, c0}, DrawDType());
    Check(ConvertLayout(stored, {kFractalZ, 0, Draw(0, 1) == 0 ? kNd : kNchw, x}, "x"), x, *stored,
          [&](const Shape& i) {
            return Shape{i[0] / c0, i[1] / 16, i[1] % 16, i[0] % c0};
          });
  });
}

TEST(Layout, DropsNothingButPadding) {
  const auto error = [](const Shape& tiles, const LayoutChange& change) {
    return ErrorText([&] { ConvertLayout(Noise(tiles, DType::kInt8), change, "x"); });
  };
  for (const Shape& shape :
       {Shape{1, 20, 3, 4}, Shape{2, 16, 3, 4}, Shape{2, 33, 3, 4}, Shape{2, 20, 4, 3}, Shape{-1}, Shape{}}) {
    EXPECT_THAT(error({2, 2, 3, 4, 16}, {kNc1hwc0, 0, kNchw, shape}),
                HasSubstr("not the NCHW shape " + ShapeText(shape)));
  }
  EXPECT_THAT(error({2, 1, 16, 16}, {kFractalNz, 0, kNd, Shape{20, 10}}), HasSubstr("not the ND shape"));
  EXPECT_THAT(error({9, 1, 16, 16}, {kFractalZ, 3, kNchw, Shape{16, 4, 3, 3}}), HasSubstr("with 3 groups"));
  EXPECT_THAT(error({4, 6}, {kNd, 0, kNd, Shape{2, 6}}), HasSubstr("not the ND shape"));
  EXPECT_THAT(error({9, 1, 16, 16}, {kFractalZ, 0, kNchw}), HasSubstr("without its logical shape"));
  EXPECT_THAT(error({2, 16}, {kNc1hwc0, 0, kNchw}), HasSubstr("another number of axes"));
  EXPECT_THAT(error({2, 16}, {static_cast<Layout>(77), 0, kNchw}), HasSubstr("stored as layout 77"));
}

TEST(Layout, AnEmptyTensorStaysEmpty) {
  EXPECT_EQ(
      ConvertLayout(Noise({0, 1, 2, 2, 16}, DType::kInt8), {kNc1hwc0, 0, kNhwc, Shape{0, 2, 2, 3}}, "x")->elements(),
      0U);
  EXPECT_EQ(ConvertLayout(Noise({1, 1, 16, 0}, DType::kInt8), {kFractalNz}, "x")->elements(), 0U);
}

}  // namespace
}  // namespace opdiff
