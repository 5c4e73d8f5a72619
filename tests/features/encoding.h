#pragma once

#include <google/protobuf/text_format.h>

#include <string>
#include <vector>

#include "engine/config/feature_schema.h"
#include "engine/features/example_encoder.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {

// Encodes rows for a complete job. Their cells are the label, the weight if there is one, and then the job's
// columns.
class Encoding {
 public:
  explicit Encoding(const std::string& text, const EncoderOptions& options = {}) {
    pb::Job job;
    if (!google::protobuf::TextFormat::ParseFromString(text, &job)) throw std::invalid_argument(text);
    schema = Value(FeatureSchemaOf(job, {}));
    std::vector<std::string> names = {job.label().column(), job.label().weight_column()};
    std::erase(names, "");
    for (const std::string& name : ColumnNamesOf(schema)) names.push_back(name);
    encoder_ = Value(CreateFeatureEncoder(schema, TextFiles::OfExamples("rows", names), options));
    words_.resize(format().MaxBytes() / sizeof(uint64_t));
  }

  // Returns the fault, as "cell: cause".
  std::string Encode(const std::vector<Cell>& cells, std::string_view text = {}) {
    std::ranges::fill(words_, 0);
    const std::optional<RowFault> fault = encoder_->Encode(0, cells, {text}, row());
    return fault ? std::to_string(fault->cell) + ": " + fault->cause : "";
  }
  const RowFormat& format() const { return encoder_->format(); }
  EncodedRow& row() { return *reinterpret_cast<EncodedRow*>(words_.data()); }
  uint64_t key(int table) { return RowFormat::SingleKeys(row())[table]; }
  // All that follows the row's header.
  std::vector<uint64_t> words() { return {RowFormat::SingleKeys(row()), words_.data() + row().bytes / 8}; }

  FeatureSchema schema;

 private:
  std::unique_ptr<RowEncoder> encoder_;
  std::vector<uint64_t> words_;
};

}  // namespace tessera::engine::test
