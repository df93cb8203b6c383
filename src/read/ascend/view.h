#pragma once

#include <functional>
#include <optional>
#include <string>

#include "formats/ascend/dump.h"

namespace opdiff::ascend {

// Stands in for ConvertLayout, and gives exactly the change's shape.
using Converter = std::function<TensorPtr(const TensorPtr& stored, const LayoutChange& change, std::string_view name)>;
// A user's converter between two layouts; empty if there is none.
using CustomConverters = std::function<Converter(Layout from, Layout to)>;

// How a dumped tensor is read, so that its elements line up with its partner's.
struct View {
  const DumpTensor* tensor = nullptr;
  Shape shape;
  std::optional<LayoutChange> change;
  Converter converter;
  std::vector<size_t> permutation;  // After the change; empty for none.
  Layout axes = Layout::kNd;        // The order of `shape`, where that is known.
  bool tiled = false;               // It is read as it is stored, with its padding.
  std::string problem;              // A whole message. If set, `shape` means nothing.

  // Throws Error.
  TensorPtr Open() const;
};

// What is known of a tensor besides its header. Any of it may be missing.
struct ViewHints {
  std::optional<Layout> layout;  // The order of the logical axes.
  Shape shape;                   // Logical; the header's comes first.
  const Shape* partner_shape = nullptr;
};

// Without padding, and in the partner's order of axes. It is `tiled` if nothing says what is padding.
View LogicalView(const DumpTensor& tensor, const ViewHints& hints, const CustomConverters& custom = {});

View StoredView(const DumpTensor& tensor);

// Without its padding if that can be told, and otherwise as it is stored.
View BestView(const DumpTensor& tensor, const ViewHints& hints, const CustomConverters& converters);

}  // namespace opdiff::ascend
