// Says which token of the target is which of the golden.
//
// Each side's tokens are first put into texts, across rows and passes and without padding. Texts then pair by their
// longest common beginning. So the packed row [a b c x y] pairs with the padded batch [[0 x y] [a b c]], and with the
// passes [a b] [c] [x y].

#pragma once

#include <array>
#include <vector>

#include "port/batches.h"

namespace opdiff::port {

struct Token {
  int64_t id = 0;
  uint32_t pass = 0;
  uint32_t index = 0;       // In its batch, row by row.
  uint32_t end = kNoIndex;  // If it is the last of its text in its pass: how many texts came before that one there.
  uint32_t text = 0;
  uint32_t position = 0;  // In its text.
  bool is_padding = false;
  uint32_t part_end = kNoIndex;  // Like `end`, for the texts that the other side has made of its own.
};

// Two texts that begin alike, and go on with other tokens.
struct Fork {
  uint32_t last_shared = kNoIndex;  // Among the paired tokens. There is none if the texts differ from the start.
  std::array<Token, 2> next;
  bool generated = false;  // A side was given its next token in a later pass, so the model may have chosen it.
};

struct TokenSide {
  std::vector<Batch> batches;
  std::vector<uint32_t> ends;  // By pass, how many texts have tokens in it.
  std::vector<uint32_t> part_ends;
  size_t fillers = 0;           // Tokens that were taken for padding, although no mask says so.
  std::vector<Token> paired;    // The other side's token with the same index is the partner.
  std::vector<Token> unpaired;  // Besides padding, and what follows a fork.
};

struct Tokens {
  TokenKind kind = TokenKind::kIds;
  std::array<TokenSide, 2> sides;
  std::vector<Fork> forks;
  size_t repeated = 0;  // Texts that the target runs again.

  size_t size() const { return sides[kTarget].paired.size(); }
  bool HaveEqualBatches() const;
  // Whether each token has the pass, the row and the column that its partner has.
  bool AreLaidOutAlike() const;
};

Tokens AlignTokens(Batches batches);

// "token 3 of text 0", or "sample 2".
std::string PlaceOf(const Token& token, TokenKind kind);

// The ids of each text of one side, without padding.
std::vector<std::vector<int64_t>> TextsOf(std::vector<Batch> batches);

}  // namespace opdiff::port
