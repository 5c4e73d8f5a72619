#include "tests/model/model_rig.h"

#include <algorithm>
#include <cstring>

#include "tests/support/backends.h"

namespace tessera::test {
namespace {

size_t BagKeys(const RowFormat& format, const Example& example) {
  size_t count = 0;
  for (size_t t = format.single_tables; t < example.bags.size(); ++t) count += example.bags[t].size();
  return count;
}

void Append(const RowFormat& format, const Example& example, Batch& batch) {
  std::vector<uint64_t> words(format.Bytes(BagKeys(format, example), 0) / sizeof(uint64_t));
  auto& row = *reinterpret_cast<EncodedRow*>(words.data());
  row = {.label = example.label, .weight = example.weight};
  std::copy(example.numbers.begin(), example.numbers.end(), format.Numbers(row));
  for (int t = 0; t < std::ssize(example.bags); ++t) {
    const std::vector<uint64_t>& bag = example.bags[t];
    if (t < format.single_tables) {
      RowFormat::SingleKeys(row)[t] = bag.empty() ? kNoKey : bag[0];
      continue;
    }
    format.BagSizes(row)[t - format.single_tables] = bag.size();
    for (const uint64_t key : bag) format.BagKeys(row)[row.bag_keys++] = key;
  }
  ASSERT_TRUE(batch.Append(row));
}

}  // namespace

ModelRig::ModelRig(Backend& backend, ModelSpec spec, const std::vector<std::vector<Example>>& batches)
    : backend_(backend), spec_(std::move(spec)), plan_(backend.kind()) {
  const FeatureSchema& features = spec_.features;
  format_ = {features.single_tables, features.numbers,
             static_cast<int>(features.tables.size()) - features.single_tables};
  for (const std::vector<Example>& batch : batches) {
    uint64_t keys = 0;
    for (const Example& example : batch) keys += BagKeys(format_, example);
    capacity_ = {std::max(capacity_.examples, static_cast<int>(batch.size())),
                 std::max(capacity_.bag_keys, keys)};
  }
  std::vector<uint64_t> rows;
  int widest = 0;
  for (const TableSpec& table : features.tables) {
    rows.push_back(table.rows);
    widest = std::max(widest, RowFloats(spec_, table, Use::kTraining));
  }
  model_ = std::make_unique<Model>(plan_, spec_, Use::kTraining, rows, capacity_.examples,
                                   capacity_.Keys(format_));
  batch_ = std::make_unique<Batch>(plan_, format_, capacity_, true);
  transfer_ = std::make_unique<RowTransfer>(plan_, widest);
  Must(plan_.Allocate(backend));
  Must(model_->Start(backend));
}

std::vector<ModelRig::Result> ModelRig::Train(const std::vector<Example>& examples) {
  return Run(examples, true);
}
std::vector<ModelRig::Result> ModelRig::Score(const std::vector<Example>& examples) {
  return Run(examples, false);
}

std::vector<ModelRig::Result> ModelRig::Run(const std::vector<Example>& examples, bool train) {
  batch_->Clear(capacity_);
  for (const Example& example : examples) Append(format_, example, *batch_);
  batch_->Upload(backend_);
  if (train) model_->Prepare(backend_, *batch_);
  Must(backend_.Finish());
  if (train) {
    model_->Train(backend_, *batch_, ++steps_);
  } else {
    model_->Score(backend_, *batch_);
  }
  batch_->DownloadResults(backend_);
  Must(backend_.Finish());
  std::vector<Result> results(examples.size());
  for (int i = 0; i < batch_->examples(); ++i) results[i] = {batch_->prediction(i), batch_->loss(i)};
  return results;
}

Weights ModelRig::ReadWeights() {
  Weights weights;
  for (const DenseWeights* dense : model_->dense_weights()) {
    dense->Download(backend_);
    Must(backend_.Finish());
    for (const Tensor& tensor : dense->tensors()) {
      std::vector<double>& values = weights[tensor.name];
      for (int row = 0; row < tensor.rows; ++row) {
        std::copy_n(dense->HostView(tensor, 0).Row(row), tensor.columns, std::back_inserter(values));
      }
    }
  }
  for (int t = 0; t < std::ssize(spec_.features.tables); ++t) {
    const Table& table = model_->tables().tables()[t];
    Must(transfer_->Export(backend_, model_->tables(), t, [&](std::string_view stored) {
      for (; !stored.empty(); stored.remove_prefix(RowTransfer::StoredBytes(table.row_floats))) {
        uint64_t key = 0;
        std::vector<float> row(table.row_floats);
        std::memcpy(&key, stored.data(), sizeof(key));
        std::memcpy(row.data(), stored.data() + sizeof(key), row.size() * sizeof(float));
        if (table.dim > 0) weights[EmbeddingName(t, key)].assign(row.begin(), row.begin() + table.dim);
        if (table.wide != 0) weights[WideName(t, key)] = {row[table.dim]};
      }
      return absl::OkStatus();
    }));
  }
  return weights;
}

Weights ModelRig::ReadAllWeights() {
  Weights weights = ReadWeights();
  for (size_t t = 0; t < spec_.features.tables.size(); ++t) {
    const Table& table = model_->tables().tables()[t];
    for (uint64_t key = 0; key < table.key_count; ++key) {
      std::vector<double> row(table.dim);
      for (int c = 0; c < table.dim; ++c) row[c] = InitialEmbedding(table, key, c);
      if (table.dim > 0) weights.try_emplace(EmbeddingName(t, key), row);
      if (table.wide != 0) weights.try_emplace(WideName(t, key), 1);
    }
  }
  return weights;
}

}  // namespace tessera::test
