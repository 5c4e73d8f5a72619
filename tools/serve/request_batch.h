#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "tessera/model.h"
#include "tools/serve/json_text.h"

namespace tessera::engine::serve {

// The examples of a request, as a model takes them, and their predictions. A thread keeps one, so that once
// warm it allocates nothing for a cell.
class RequestBatch {
 public:
  void Clear();
  // Empty, for the text of a cell. It stays in place until Clear.
  std::string& NewText();
  // `values` has the columns of `contract`.
  absl::Status Score(const Model& model, const ModelInfo& contract);

  dom::parser parser;
  std::vector<Value> values;
  std::vector<Prediction> predictions;
  std::vector<float> probabilities;

 private:
  std::deque<std::string> texts_;
  size_t texts_used_ = 0;
};

// Spells a bag or a vector as the text of one cell.
class ListWriter {
 public:
  static bool Takes(ColumnType type) { return type == ColumnType::kBag || type == ColumnType::kVector; }

  ListWriter(const ModelInfo& contract, size_t column, RequestBatch& batch);
  absl::Status Add(const Value& member);
  Value Finish();

 private:
  bool is_bag_;
  char separator_;
  std::string& text_;
};

}  // namespace tessera::engine::serve
