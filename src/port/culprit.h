// Says which code of each implementation a fault lies in, and which tokens and heads show it.

#pragma once

#include "diagnose/diagnosis.h"
#include "port/pairs.h"

namespace opdiff::port {

Insight DescribeFault(const Port& port, const Pair& pair, const Fault& fault, const Description& description);
// For a fault that shows in no pair, as where the two runs were given other tokens.
Insight DescribeOtherInput(const Port& port, const Fault& fault);

// "columns 576-767 of it are the golden's model.layers.0.self_attn.k_proj".
std::string ViewWords(const Port& port, const Pair& pair);

// The relative error of each of a pair's tokens, in the order of Port::TokensOf, and of each of its columns. Throws
// Error.
struct ErrorProfile {
  std::vector<double> tokens;
  std::vector<double> column_distances;  // These two are sums of squares.
  std::vector<double> column_norms;
};
ErrorProfile ProfileOf(const Port& port, const Pair& pair);

}  // namespace opdiff::port
