#include "compare/read_watch.h"

#include <algorithm>
#include <utility>

#include "opdiff/error.h"

namespace opdiff {

class ReadWatch::WatchedTensor final : public Tensor {
 public:
  WatchedTensor(TensorPtr tensor, ReadWatch& watch)
      : Tensor(tensor->dtype(), tensor->shape()), tensor_(std::move(tensor)), watch_(watch) {}

  Access access() const override { return tensor_->access(); }
  const std::byte* resident() const override { return tensor_->resident(); }

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    try {
      tensor_->Read(first, count, out);
    } catch (const Error& error) {
      watch_.Note(error.what());
      throw;
    }
  }

 private:
  TensorPtr tensor_;
  ReadWatch& watch_;
};

ReadWatch::ReadWatch(MeasuredRuns& runs)
    : runs_(runs), open_target_(std::move(runs.target.open)), open_golden_(std::move(runs.golden.open)) {
  runs.target.open = Watched(open_target_, &ValuePair::target);
  runs.golden.open = Watched(open_golden_, &ValuePair::golden);
}

ReadWatch::~ReadWatch() {
  runs_.target.open = std::move(open_target_);
  runs_.golden.open = std::move(open_golden_);
}

ReadWatch::Opener ReadWatch::Watched(const Opener& open, const Value* ValuePair::*side) {
  if (!open) return nullptr;
  std::vector<bool> measured;  // By the value's id.
  for (size_t pair = 0; pair < runs_.measurements.outcomes.size(); ++pair) {
    if (runs_.measurements.Get<Metrics>(pair) == nullptr) continue;
    const size_t id = (runs_.pairing.values[pair].*side)->id;
    measured.resize(std::max(measured.size(), id + 1));
    measured[id] = true;
  }
  return [this, &open, measured = std::move(measured)](const Value& value) -> TensorPtr {
    if (value.id >= measured.size() || !measured[value.id]) return open(value);
    try {
      return std::make_shared<WatchedTensor>(open(value), *this);
    } catch (const Error& error) {
      Note(error.what());
      throw;
    }
  };
}

// The least, so that it does not depend on the threads.
void ReadWatch::Note(const char* failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_ || failure < *failure_) failure_ = failure;
}

}  // namespace opdiff
