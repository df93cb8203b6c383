// Two implementations, as the two graphs that the judge walks.
//
// The target's graph has an operator for each unit, and an output for each pair: a matrix with a row for each token. A
// fused projection thus has three outputs. The golden's graph has only their partners.

#pragma once

#include <memory>

#include "diagnose/diagnosis.h"
#include "port/pairs.h"

namespace opdiff::port {

class Views final : public Inspector {
 public:
  // The port's pairs must have been measured.
  static MeasuredRuns MakeRuns(std::unique_ptr<Port> port);

  explicit Views(std::unique_ptr<Port> port) : port_(std::move(port)) {}

  void AddTo(Evidence& evidence) const override;
  std::vector<Insight> Describe(std::span<const Fault> faults, std::span<const Description> descriptions,
                                WorkerPool& pool) const override;

  const Port& port() const { return *port_; }
  // `index` is into Pairing::values. Null where that value has no partner.
  const Pair* PairAt(size_t index) const;
  // "columns 576-767 of it are Module.k_proj.Linear.forward.0.output.0", or an empty text.
  std::string Words(size_t index) const;

 private:
  class RunMaker;

  std::unique_ptr<Port> port_;
  std::vector<uint32_t> pair_by_value_;
};

}  // namespace opdiff::port
