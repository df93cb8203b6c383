#pragma once

#include <optional>
#include <span>
#include <vector>

#include "port/pairs.h"

namespace opdiff::port {

// One of the golden's tensors in one pass, with the target's numbers in the rows of the paired tokens.
class StandIn {
 public:
  // Nothing unless the target has all its columns, for each of those tokens.
  static std::optional<StandIn> Of(const Port& port, uint32_t node, uint32_t pass, std::span<const uint32_t> tokens);

  // Those that its numbers come from.
  std::vector<uint32_t> Pairs() const;
  // With `blank`, the other rows are NaN, which a replay leaves out. Throws Error.
  TensorPtr Open(bool blank) const;

 private:
  struct Row {
    uint64_t first = 0;  // In the golden's matrix.
    uint32_t token = 0;
  };
  struct Part {
    TensorPtr view;
    std::vector<uint32_t> columns;
    uint32_t pair = 0;
  };

  void Fill(const Tensor& golden, bool blank, uint64_t first, size_t count, std::byte* out) const;

  const Track::Block* block_ = nullptr;
  std::vector<Row> rows_;
  std::vector<Part> parts_;
};

}  // namespace opdiff::port
