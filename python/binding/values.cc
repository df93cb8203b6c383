#include "binding/values.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>

#include "base/format.h"
#include "opdiff/error.h"
#include "tensor/sparse.h"
#include "tensor/strided.h"

namespace opdiff::python {
namespace {

const std::byte* AtAddress(uintptr_t address) {
  return reinterpret_cast<const std::byte*>(address);  // NOLINT(performance-no-int-to-ptr): Python gives a number.
}

class BorrowedBytes final : public ByteSource {
 public:
  BorrowedBytes(const std::byte* bytes, uint64_t size_bytes, const Progress* progress)
      : bytes_(bytes), size_bytes_(size_bytes), progress_(progress) {}

  const std::string& name() const override { return name_; }
  uint64_t size_bytes() const override { return size_bytes_; }
  // Work that can be interrupted must pass through ReadChecked.
  const std::byte* resident() const override { return progress_ == nullptr ? bytes_ : nullptr; }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    if (progress_ != nullptr) progress_->ThrowIfInterrupted();
    if (count > 0) std::memcpy(out, bytes_ + offset, count);
  }

  std::string name_ = "memory";
  const std::byte* bytes_;
  uint64_t size_bytes_;
  const Progress* progress_;
};

// Elements that only Python can reach, such as those on a device. Each reading thread keeps one window of them.
class FetchedTensor final : public Tensor {
 public:
  // `fetch(first, count)` returns an object and the address of those elements in it.
  FetchedTensor(DType dtype, Shape shape, nb::handle fetch, Caller& caller)
      : Tensor(dtype, std::move(shape)), fetch_(fetch), caller_(caller) {}

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    Window& window = OwnWindow();
    const size_t element_bytes = SizeOf(dtype());
    for (const uint64_t end = first + count; first < end;) {
      if (first < window.first || first >= window.end) Move(window, first, end - first);
      const uint64_t taken = std::min(end, window.end) - first;
      std::memcpy(out, window.bytes.data() + (first - window.first) * element_bytes, taken * element_bytes);
      out += taken * element_bytes;
      first += taken;
    }
  }

 private:
  // The larger is what one thread measures at a stretch. The smaller is for reads that jump about.
  static constexpr uint64_t kLargeWindowElements = 1 << 20;
  static constexpr uint64_t kSmallWindowElements = 1 << 14;

  struct Window {
    uint64_t first = 0;
    uint64_t end = 0;
    std::vector<std::byte> bytes;
  };

  Window& OwnWindow() const {
    const std::lock_guard lock(mutex_);
    return windows_[std::this_thread::get_id()];
  }

  void Move(Window& window, uint64_t first, uint64_t wanted) const {
    const bool in_order = first == window.end || first % kLargeWindowElements == 0;
    const uint64_t count =
        std::min(elements() - first,
                 in_order ? kLargeWindowElements : std::clamp(wanted, kSmallWindowElements, kLargeWindowElements));
    window.bytes.resize(count * SizeOf(dtype()));
    caller_.Ask([&] {
      const auto [owner, address] = nb::cast<std::pair<nb::object, uintptr_t>>(fetch_(first, count));
      std::memcpy(window.bytes.data(), AtAddress(address), window.bytes.size());
    });
    window.first = first;
    window.end = first + count;
  }

  nb::handle fetch_;
  Caller& caller_;
  mutable std::mutex mutex_;
  mutable std::map<std::thread::id, Window> windows_;
};

DType CheckedDType(const std::string& name, const Shape& shape) {
  if (!CountElements(shape))
    throw nb::value_error(Format("has the shape {}, which is too large; give a part of it", ShapeText(shape)).c_str());
  const std::optional<DType> dtype = ParseDType(name);
  if (dtype) return *dtype;
  std::string known;
  for (size_t i = 0; i < kDTypeCount; ++i) known += Format("{}{}", i == 0 ? "" : ", ", Name(static_cast<DType>(i)));
  throw nb::type_error(Format("has the dtype {}; give one of {}", name, known).c_str());
}

HeldValue View(nb::object owner, uintptr_t address, const std::string& dtype, const Shape& shape,
               const std::vector<int64_t>& strides, bool big_endian) {
  const StridedLayout layout{CheckedDType(dtype, shape), shape, strides, 0, big_endian};
  const uint64_t span_bytes = SpanBytes(layout, "an array");
  const auto open = [=](Caller& caller) {
    return MakeStridedTensor(std::make_shared<BorrowedBytes>(AtAddress(address), span_bytes, &caller.progress()),
                             layout);
  };
  return {std::move(owner), dtype, shape, open, "", Format("{} {}", address, ShapeText(strides))};
}

HeldValue Fetched(const nb::object& fetch, const std::string& dtype, const Shape& shape) {
  return {fetch, dtype, shape,
          [shape, type = CheckedDType(dtype, shape), borrowed = nb::handle(fetch)](Caller& caller) {
            return std::make_shared<FetchedTensor>(type, shape, borrowed, caller);
          }};
}

// No two entries have one place.
HeldValue Sparse(const Shape& shape, const HeldValue& indices, const HeldValue& values) {
  CheckedDType(values.dtype_name, shape);
  return {nb::make_tuple(indices.owner, values.owner), values.dtype_name, shape,
          [shape, open_indices = indices.open, open_values = values.open](Caller& caller) {
            return Densified({.layout = SparseLayout::kCoordinates,
                              .shape = shape,
                              .indices = open_indices(caller),
                              .values = open_values(caller),
                              .distinct = true},
                             "a sparse tensor");
          }};
}

// It counts as a tensor that was not compared.
HeldValue Unreadable(const nb::bytes& reason) {
  return {.dtype_name = "object", .open = [text = ToText(reason)](Caller&) -> TensorPtr { throw Error(text); }};
}

}  // namespace

Offer OfferOf(const Memory& memory) {
  const auto& [address, dtype, shape, strides] = memory;
  const StridedLayout layout{CheckedDType(dtype, shape), shape, strides};
  if (address == 0 && CountElements(shape) != 0) return {layout.dtype, shape};
  return {layout.dtype, shape,
          MakeStridedTensor(std::make_shared<BorrowedBytes>(AtAddress(address), SpanBytes(layout, "a tensor"), nullptr),
                            layout)};
}

void DefineValues(nb::module_& module) {
  const nb::class_<HeldValue> held(module, "Value");
  module.def("view", View);
  module.def("fetched", Fetched);
  module.def("sparse", Sparse);
  module.def("unreadable", Unreadable);
  module.def("numbers", [](HeldValue value) {
    value.sort = Sort::kNumbers;
    return value;
  });
  module.def("string", [](const nb::bytes& text) { return HeldValue{.text = ToText(text), .sort = Sort::kString}; });
  module.def("other", [](const nb::bytes& text) { return HeldValue{.text = ToText(text), .sort = Sort::kOther}; });
}

}  // namespace opdiff::python
