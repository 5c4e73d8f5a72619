#include "tools/serve/request_batch.h"

#include <array>

namespace tessera::engine::serve {

void RequestBatch::Clear() {
  // Otherwise each would come to be as long as the longest cell that ever had its place.
  constexpr size_t kLongestKept = 1024;
  for (; texts_used_ > 0; --texts_used_) {
    std::string& text = texts_[texts_used_ - 1];
    text.clear();
    if (text.capacity() > kLongestKept) text.shrink_to_fit();
  }
  values.clear();
}

std::string& RequestBatch::NewText() {
  if (texts_used_ == texts_.size()) texts_.emplace_back();
  return texts_[texts_used_++];
}

absl::Status RequestBatch::Score(const Model& model, const ModelInfo& contract) {
  const Examples examples{contract.columns, values};
  predictions.resize(examples.size());
  probabilities.resize(examples.size() * model.Classes().size());
  const Status status = model.Score(examples, predictions, probabilities);
  return status.ok() ? absl::OkStatus() : RunFailure("%s", status.message());  // Never the caller's fault.
}

ListWriter::ListWriter(const ModelInfo& contract, size_t column, RequestBatch& batch)
    : is_bag_(contract.column_types[column] == ColumnType::kBag),
      separator_(is_bag_ ? contract.multi_separator : ','),
      text_(batch.NewText()) {
  if (!is_bag_) text_ += '[';
}

absl::Status ListWriter::Add(const Value& member) {
  if (text_.size() > (is_bag_ ? 0 : 1)) text_ += separator_;
  if (!is_bag_) {
    AppendJsonValue(member, text_);
    return absl::OkStatus();
  }
  std::array<char, 32> digits;
  const std::string_view text = member.text(digits);
  if (text.find(separator_) != std::string_view::npos)
    return BadJob("a bag's values must be plain, and without '%c'", separator_);
  text_ += text;
  return absl::OkStatus();
}

Value ListWriter::Finish() {
  if (!is_bag_) text_ += ']';
  return text_;
}

}  // namespace tessera::engine::serve
