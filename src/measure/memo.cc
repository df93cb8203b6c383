#include "measure/memo.h"

#include <optional>
#include <span>

namespace opdiff {
namespace {

// Below this, looking a pair up costs about as much as measuring it.
constexpr uint64_t kLeastElements = 256;
// A full shard is emptied. That bounds the memory to about 25 MB, and a weight is then measured once more.
constexpr size_t kMostInShard = 1024;

// Returns false if the tensor has no place.
bool AppendKey(const Tensor& tensor, std::string& key) {
  const std::optional<StoredPlace> place = tensor.place();
  if (!place) return false;
  const auto append = [&](auto numbers) {
    key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
  };
  const uint64_t head[] = {place->offset_bytes, static_cast<uint64_t>(tensor.dtype()), tensor.shape().size(),
                           place->store.size()};
  append(std::span(head));
  append(std::span(tensor.shape()));
  key += place->store;
  return true;
}

}  // namespace

Metrics MeasureMemo::Measure(const Tensor& target, const Tensor& golden, const MeasureOptions& options,
                             WorkerPool& pool, Progress* progress) {
  std::string key;
  if (target.elements() < kLeastElements || !AppendKey(target, key) || !AppendKey(golden, key))
    return opdiff::Measure(target, golden, options, pool, progress);
  Shard& shard = shards_[std::hash<std::string>()(key) % shards_.size()];
  std::unique_lock lock(shard.mutex);
  if (const auto found = shard.known.find(key); found != shard.known.end()) {
    if (progress != nullptr) progress->bytes_done += target.size_bytes() + golden.size_bytes();
    return found->second;
  }
  lock.unlock();
  Metrics metrics = opdiff::Measure(target, golden, options, pool, progress);
  lock.lock();
  if (shard.known.size() == kMostInShard) shard.known.clear();
  shard.known.emplace(std::move(key), metrics);
  return metrics;
}

}  // namespace opdiff
