#include "read/ascend/view.h"

#include <stdexcept>

#include "opdiff/error.h"
#include "tensor/views.h"

namespace opdiff::ascend {
namespace {

// Lets a conversion be planned without opening a file.
class Unread final : public Tensor {
 public:
  using Tensor::Tensor;
  void Read(uint64_t, size_t, std::byte*) const override { throw std::logic_error("a plan was read"); }
};

bool IsStoredPlainly(const DumpTensor& tensor) { return IsPlain(tensor.layout) || CountElements(tensor.shape) <= 1U; }

// Says why not, if it cannot be done.
std::string TryChange(LayoutChange change, View& view) {
  const DumpTensor& tensor = *view.tensor;
  try {
    view.shape = ConvertLayout(std::make_shared<Unread>(*tensor.dtype, tensor.shape), change, tensor.name)->shape();
  } catch (const Error& error) {
    return error.what();
  }
  view.change = std::move(change);
  return "";
}

// A golden may have its channels last where the graph has them first, or the reverse.
void FollowPartner(std::optional<Layout> order, const Shape& partner, View& view) {
  if (view.shape.size() != 4 || partner.size() != 4 || SameSqueezed(view.shape, partner)) return;
  for (const auto& [from, axes] : {std::pair(Layout::kNchw, std::vector<size_t>{0, 2, 3, 1}),
                                   std::pair(Layout::kNhwc, std::vector<size_t>{0, 3, 1, 2})}) {
    const Shape& own = view.shape;
    if (order.value_or(from) != from || partner != Shape{own[0], own[axes[1]], own[axes[2]], own[axes[3]]}) continue;
    view.permutation = axes;
    view.axes = from == Layout::kNchw ? Layout::kNhwc : Layout::kNchw;
    view.shape = partner;
    return;
  }
}

void Untile(Layout to, const Shape& shape, View& view) {
  const DumpTensor& tensor = *view.tensor;
  view.tiled = false;
  // A matrix's axes have no names, and a graph may call any tensor NCHW, whatever its rank.
  const bool named = to != Layout::kNd && !IsFractalNz(tensor.layout);
  if (named && TryChange({tensor.layout, tensor.groups, to, shape}, view).empty()) return;
  view.problem = TryChange({tensor.layout, tensor.groups, Layout::kNd, shape}, view);
}

}  // namespace

TensorPtr View::Open() const {
  if (!problem.empty()) throw Error(problem);
  TensorPtr opened = tensor->Open();
  if (change) opened = (converter ? converter : Converter(ConvertLayout))(opened, *change, tensor->name);
  return permutation.empty() ? opened : Permuted(opened, permutation);
}

View BestView(const DumpTensor& tensor, const ViewHints& hints, const CustomConverters& converters) {
  View view = LogicalView(tensor, hints, converters);
  return view.problem.empty() ? view : StoredView(tensor);
}

View StoredView(const DumpTensor& tensor) {
  if (!tensor.problem.empty()) return {.tensor = &tensor, .problem = tensor.problem};
  return {.tensor = &tensor, .shape = tensor.shape, .tiled = !IsStoredPlainly(tensor)};
}

View LogicalView(const DumpTensor& tensor, const ViewHints& hints, const CustomConverters& custom) {
  View view = StoredView(tensor);
  if (!view.problem.empty()) return view;
  const Layout to = hints.layout && IsPlain(*hints.layout) ? *hints.layout : Layout::kNd;
  std::optional<Shape> shape;
  for (const Shape* known : {hints.partner_shape, &hints.shape, &tensor.original_shape}) {
    if (known != nullptr && (known == hints.partner_shape || !known->empty()) && CountElements(*known)) shape = *known;
  }
  if (Converter converter = custom && shape && to != tensor.layout ? custom(tensor.layout, to) : nullptr) {
    return {&tensor, *shape, LayoutChange{tensor.layout, tensor.groups, to, shape}, std::move(converter)};
  }
  std::optional<Layout> order = tensor.layout;
  if (view.tiled) {
    if (!shape) return view;
    Untile(to, *shape, view);
    order = view.change ? view.change->to : Layout::kNd;
    if (order == Layout::kNd && !IsFractalNz(tensor.layout)) order.reset();  // It is whichever order fitted.
  } else if (IsPlain(tensor.layout) && to != Layout::kNd && tensor.layout != Layout::kNd && to != tensor.layout) {
    if (TryChange({.from = tensor.layout, .to = to}, view).empty()) order = to;
  }
  view.axes = order.value_or(Layout::kNd);
  if (hints.partner_shape != nullptr && view.problem.empty()) FollowPartner(order, *hints.partner_shape, view);
  return view;
}

}  // namespace opdiff::ascend
