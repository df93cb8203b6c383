#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <utility>

#include "binding/binding.h"
#include "tensor/shape.h"

namespace opdiff::python {

// The members of PyTorch's objects that the recorder asks for. The module is not linked against PyTorch, and a name
// that is interned once halves the cost of asking.
struct TorchNames {
  static nb::handle Interned(const char* name) { return PyUnicode_InternFromString(name); }

  nb::handle cdata = Interned("_cdata");
  nb::handle data_ptr = Interned("data_ptr");
  nb::handle dtype = Interned("dtype");
  nb::handle element_size = Interned("element_size");
  nb::handle expired = Interned("expired");
  nb::handle is_conj = Interned("is_conj");
  nb::handle is_contiguous = Interned("is_contiguous");
  nb::handle is_cpu = Interned("is_cpu");
  nb::handle is_neg = Interned("is_neg");
  nb::handle is_nested = Interned("is_nested");
  nb::handle layout = Interned("layout");
  nb::handle nbytes = Interned("nbytes");
  nb::handle requires_grad = Interned("requires_grad");
  nb::handle shape = Interned("shape");
  nb::handle storage_offset = Interned("storage_offset");
  nb::handle stride = Interned("stride");
  nb::handle untyped_storage = Interned("untyped_storage");
};
const TorchNames& Names();

// The bytes of a storage from a tensor's first element to the end of its last.
using Span = std::pair<int64_t, int64_t>;
Span SpanOf(nb::handle tensor);

struct Footprint {
  Shape shape;
  bool is_contiguous;
  Span span;
};
Footprint FootprintOf(nb::handle tensor, size_t element_bytes);

struct StorageNote {
  nb::object weak_reference;  // While it is held, no other storage gets this one's address.
  std::map<Span, int64_t> outputs;
  bool is_unwritten = false;

  // The number of the output that lies there, or else of the latest that it is a part of; or 0.
  int64_t Producer(const Span& span) const;
};

// Keeps notes on PyTorch's storages without keeping their memory in use. Not thread-safe.
//
// A weak reference frees a storage's elements, but holds the small block that describes it. That block often lies next
// to the elements, where it stops malloc from joining their room to other free room. An aligned tensor of the same size
// then no longer fits there, so each dead reference can cost as much memory as its tensor did.
class Storages {
 public:
  explicit Storages(nb::object make_weak_reference) : make_weak_reference_(std::move(make_weak_reference)) {}

  // Null if the storage has no note.
  std::shared_ptr<StorageNote> Find(nb::handle storage) const;
  std::shared_ptr<StorageNote> FindOrAdd(nb::handle storage);

 private:
  void Sweep();

  nb::object make_weak_reference_;
  std::unordered_map<uintptr_t, std::shared_ptr<StorageNote>> notes_;
  int64_t bytes_until_sweep_ = 0;
};

}  // namespace opdiff::python
