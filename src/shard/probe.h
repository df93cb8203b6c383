#pragma once

#include "shard/assemble.h"

namespace opdiff::shard {

// Two tensors that are nearer than this are the same one. Unrelated ones are about 1.4 apart.
inline constexpr double kFits = 0.25;

// Tells how near two cells are in various forms: from a few blocks of their elements, or else from their statistics.
class Probe {
 public:
  Probe(const Cell& a, const Cell& b);

  // The L2 distance over the larger norm, so at most 2. The forms must give equally many elements.
  double Error(const Form& a, const Form& b);
  bool by_elements() const { return by_elements_; }

 private:
  // One cell's files, and its last sample.
  struct Reader {
    const Cell& cell;
    std::vector<TensorPtr> opened;
    std::optional<Form> form;
    std::vector<double> sample;

    const std::vector<double>& Sample(const Form& wanted);
  };

  Reader a_;
  Reader b_;
  bool by_elements_;
};

// The largest difference of a statistic that both have, against the size of the elements.
double Distance(const Statistics& a, const Statistics& b);

// By member, how far a forward output is from a replay of that member's own inputs. Empty if that cannot be told.
std::vector<double> ReplayErrors(const Row& row, const Cell& cell);

}  // namespace opdiff::shard
