#pragma once

#include <memory>
#include <string>
#include <utility>

#include "binding/storages.h"

namespace opdiff::python {

// A value as it was at one moment.
struct Captured {
  nb::object description;  // Until its record is written, it may still gain statistics from a device.
  std::string text;        // It stands for the description, unless it is empty.
  std::shared_ptr<StorageNote> storage;
  Span span;
  int64_t from = 0;
  int64_t id = 0;
};

// Remembers which output of a step lies in which memory, or was copied there.
class Edges {
 public:
  explicit Edges(nb::object make_weak_reference) : storages_(std::move(make_weak_reference)) {}

  Storages& storages() { return storages_; }

  Captured Locate(nb::handle tensor, nb::object description) {
    return {.description = std::move(description),
            .storage = storages_.FindOrAdd(tensor.attr(Names().untyped_storage)()),
            .span = SpanOf(tensor)};
  }

  static void FindProducers(const nb::dict& inputs) {
    for (const auto [slot, value] : inputs) {
      auto& input = nb::cast<Captured&>(value);
      if (input.storage) input.from = input.storage->Producer(input.span);
    }
  }

  void AddOutputs(const nb::dict& outputs) {
    for (const auto [slot, value] : outputs) {
      auto& output = nb::cast<Captured&>(value);
      if (output.storage) output.id = output.storage->outputs[output.span] = ++count_;
    }
  }

  // A cast or a copy is not recorded, so it stands for the output that it was made from.
  void AddCopy(nb::handle source, nb::handle copy) {
    const auto original = storages_.Find(source.attr(Names().untyped_storage)());
    const nb::object storage = copy.attr(Names().untyped_storage)();
    if (!original || original == storages_.Find(storage)) return;
    if (const int64_t number = original->Producer(SpanOf(source))) {
      const Span span = SpanOf(copy);
      storages_.FindOrAdd(storage)->outputs[span] = number;
    }
  }

  // An operator writes there, so other views of that storage are no longer what their producers made.
  static void Forget(const Captured& written) {
    if (written.storage) written.storage->outputs.clear();
  }

 private:
  Storages storages_;
  int64_t count_ = 0;
};

}  // namespace opdiff::python
