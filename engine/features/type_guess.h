#pragma once

#include "engine/features/feature_type.h"

namespace tessera::engine {

// Tells a column's type from its cells: one that they suggest, or else numbers or categories.
class TypeGuess {
 public:
  // `column` must outlive it. If that has a type, the cells only tell how they are written.
  explicit TypeGuess(const pb::Column& column);

  void Add(Cell cell, std::string_view text, const Notation& notation);
  pb::Column::Type Result() const;
  // As TypeClues::Settle, once the column has its type.
  absl::Status Settle(const pb::FeatureDefaults& defaults, pb::Column& column) const;
  // For a column of categories that were probably meant as numbers, such as "12 kg" beside "5 lb": one of
  // them.
  std::optional<std::string> SuspectedNumber() const;
  // Whether it has at most one value, apart from missing ones.
  bool IsConstant() const {
    return numbers_.distinct.size() + words_.distinct.size() + others_.distinct.size() <= 1;
  }

 private:
  // Counts cells, and distinct ones up to a few.
  struct Tally {
    int64_t cells = 0;
    std::vector<uint64_t> distinct;
    void Add(std::string_view cell);
  };

  struct Candidate {
    pb::Column::Type type;
    std::unique_ptr<TypeClues> clues;
    bool is_possible = true;
  };

  const pb::Column* column_;
  bool guesses_;
  std::vector<Candidate> candidates_;
  Tally numbers_;
  Tally words_;  // Cells that a column of numbers takes for missing.
  Tally others_;
  int64_t codes_ = 0;
  int64_t decorated_ = 0;
  std::string decorated_example_;
};

}  // namespace tessera::engine
