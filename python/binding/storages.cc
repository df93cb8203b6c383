#include "binding/storages.h"

#include <nanobind/stl/pair.h>

#include <algorithm>

namespace opdiff::python {
namespace {

// A storage with more outputs than this is a cache or a flat buffer, and is not searched for the one around a view.
constexpr size_t kMostSearched = 64;
// A sweep visits every note, so each that survives puts the next sweep off by this much.
constexpr int64_t kBytesPerNote = 1 << 14;
constexpr int64_t kLeastBytes = 1 << 19;

uintptr_t AddressOf(nb::handle storage) { return nb::cast<uintptr_t>(storage.attr(Names().cdata)); }

// A symbolic size is no int, but can give one.
int64_t Whole(nb::handle number) { return static_cast<int64_t>(nb::int_(number)); }

}  // namespace

const TorchNames& Names() {
  static const TorchNames names;
  return names;
}

Span SpanOf(nb::handle tensor) { return FootprintOf(tensor, Whole(tensor.attr(Names().element_size)())).span; }

Footprint FootprintOf(nb::handle tensor, size_t element_bytes) {
  const TorchNames& names = Names();
  Footprint footprint{.is_contiguous = nb::cast<bool>(tensor.attr(names.is_contiguous)())};
  Shape& shape = footprint.shape;
  const auto lengths = nb::cast<nb::tuple>(tensor.attr(names.shape));
  shape.reserve(lengths.size());
  for (const nb::handle length : lengths) shape.push_back(Whole(length));
  int64_t count = 1;
  if (footprint.is_contiguous) {
    for (const int64_t length : shape) count *= length;
  } else {
    const nb::object strides = tensor.attr(names.stride)();
    for (size_t axis = 0; axis < shape.size(); ++axis) count += (shape[axis] - 1) * Whole(strides[axis]);
  }
  const int64_t first = Whole(tensor.attr(names.storage_offset)());
  const auto size_bytes = static_cast<int64_t>(element_bytes);
  footprint.span = {first * size_bytes, (first + count) * size_bytes};
  return footprint;
}

int64_t StorageNote::Producer(const Span& span) const {
  if (const auto found = outputs.find(span); found != outputs.end()) return found->second;
  if (outputs.size() > kMostSearched) return 0;
  int64_t latest = 0;
  for (const auto& [whole, number] : outputs) {
    if (whole.first <= span.first && span.second <= whole.second) latest = std::max(latest, number);
  }
  return latest;
}

std::shared_ptr<StorageNote> Storages::Find(nb::handle storage) const {
  const auto found = notes_.find(AddressOf(storage));
  return found != notes_.end() ? found->second : nullptr;
}

std::shared_ptr<StorageNote> Storages::FindOrAdd(nb::handle storage) {
  if (auto note = Find(storage)) return note;
  bytes_until_sweep_ -= std::max(Whole(storage.attr(Names().nbytes)()), kBytesPerNote / 4);
  if (bytes_until_sweep_ < 0) Sweep();
  auto note = std::make_shared<StorageNote>(StorageNote{make_weak_reference_(storage)});
  notes_.emplace(AddressOf(storage), note);
  return note;
}

void Storages::Sweep() {
  // Any Python may run during a call, so the loop is over a copy.
  for (const auto& [address, note] : std::vector(notes_.begin(), notes_.end())) {
    if (nb::cast<bool>(note->weak_reference.attr(Names().expired)())) notes_.erase(address);
  }
  bytes_until_sweep_ = kLeastBytes + kBytesPerNote * static_cast<int64_t>(notes_.size());
}

void DefineStorages(nb::module_& module) {
  module.def("span_of", SpanOf);
  nb::class_<Storages>(module, "Storages")
      .def(nb::init<nb::object>())
      .def("is_unwritten",
           [](const Storages& storages, nb::handle storage) {
             const auto note = storages.Find(storage);
             return note && note->is_unwritten;
           })
      .def("set_unwritten", [](Storages& storages, nb::handle storage, bool is_unwritten) {
        storages.FindOrAdd(storage)->is_unwritten = is_unwritten;
      });
}

}  // namespace opdiff::python
