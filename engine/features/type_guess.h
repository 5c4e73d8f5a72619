#pragma once

#include "engine/features/feature_type.h"

namespace tessera::engine {

// Tells a column's type from its cells: one that they suggest, or else numbers or categories.
class TypeGuess {
 public:
  void Add(std::string_view cell, char delimiter, char multi_separator);
  pb::Column::Type Result() const;
  // For a column of categories that were probably meant as numbers, such as "12 kg" or "$5": one of them.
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

  Tally numbers_;
  Tally words_;  // Cells that a column of numbers takes for missing.
  Tally others_;
  int64_t codes_ = 0;
  std::vector<int64_t> suggestions_ = std::vector<int64_t>(FeatureTypes().size());
  int64_t decorated_ = 0;
  std::string decorated_example_;
};

}  // namespace tessera::engine
