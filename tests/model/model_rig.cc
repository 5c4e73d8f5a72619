#include "tests/model/model_rig.h"

#include <algorithm>
#include <cstring>

#include "engine/base/wire.h"
#include "engine/runtime/workspace.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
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
  std::vector<float> weights;
  for (int t = 0; t < std::ssize(example.bags); ++t) {
    const std::vector<uint64_t>& bag = example.bags[t];
    if (t < format.single_tables) {
      RowFormat::SingleKeys(row)[t] = bag.empty() ? kNoKey : bag[0];
      continue;
    }
    format.BagSizes(row)[t - format.single_tables] = bag.size();
    for (const uint64_t key : bag) format.BagKeys(row)[row.bag_keys++] = key;
    for (size_t i = 0; i < bag.size(); ++i) weights.push_back(example.KeyWeight(t, i));
  }
  if (format.has_bag_weights) std::copy(weights.begin(), weights.end(), format.BagWeights(row));
  batch.Append(row);
}

}  // namespace

ModelRig::ModelRig(const Worker& worker, ModelSpec spec, const std::vector<std::vector<Example>>& batches,
                   std::vector<TablePlacement> placements, const Spill& spill)
    : worker_(worker), backend_(worker.backend), spec_(std::move(spec)), plan_(backend_.kind()) {
  const FeatureSchema& features = spec_.features;
  format_ = {features.single_tables, features.numbers,
             static_cast<int>(features.tables.size()) - features.single_tables};
  placements.resize(features.tables.size());
  BatchLimits limits;
  const auto make_room = [&](std::span<const Example> examples, BatchCapacity& capacity) {
    uint64_t keys = 0;
    for (const Example& example : examples) keys += BagKeys(format_, example);
    capacity = {std::max(capacity.examples, static_cast<int>(examples.size())),
                std::max(capacity.bag_keys, keys)};
  };
  for (const std::vector<Example>& batch : batches) {
    make_room(batch, limits.whole);
    make_room(ShareOf(batch, worker.hosts.rank()), limits.share);
    for (const Example& example : batch) format_.has_bag_weights |= !example.key_weights.empty();
  }
  limits.format = format_;
  const Needs needs{.spec = &spec_,
                    .device = backend_.kind(),
                    .batch = limits.whole,
                    .most_rows = [](size_t /*table*/, KeyShare share) { return share.count; }};
  const TierChoice tiers = spill.directory.empty() ? TierChoice() : TierChoice{true, {1, true}, {1, true}};
  const ModelLayout layout{
      needs.LayoutFor({worker.hosts.rank(), worker.hosts.ranks(), placements}, tiers).tables, limits};
  int widest = 0;
  for (const TableSpec& table : features.tables)
    widest = std::max(widest, RowFloats(spec_, table, Use::kTraining));
  model_ = std::make_unique<Model>(plan_, spec_, layout);
  batch_ = std::make_unique<Batch>(plan_, format_, layout.batches.share, 0, spec_.outputs());
  transfer_ = std::make_unique<RowTransfer>(plan_, widest);
  Must(plan_.Allocate(backend_));
  Must(worker.hosts.Agree(model_->Start(worker, spill.directory)));
}

std::span<const Example> ModelRig::ShareOf(const std::vector<Example>& examples, int rank) const {
  const auto start = [&](int of) { return examples.data() + examples.size() * of / worker_.hosts.ranks(); };
  return {start(rank), start(rank + 1)};
}

std::vector<ModelRig::Result> ModelRig::Train(const std::vector<Example>& examples) {
  return Run(examples, true);
}
std::vector<ModelRig::Result> ModelRig::Score(const std::vector<Example>& examples) {
  return Run(examples, false);
}

std::vector<ModelRig::Result> ModelRig::Run(const std::vector<Example>& examples, bool train) {
  const std::span<const Example> share = ShareOf(examples, worker_.hosts.rank());
  batch_->Clear(static_cast<int>(share.size()));
  for (const Example& example : share) Append(format_, example, *batch_);
  batch_->Seal();
  Must(model_->Prepare(worker_, *batch_, train ? Use::kTraining : Use::kScoring));
  Must(backend_.Finish());
  Must(train ? model_->Train(worker_, *batch_,
                             {++steps_, static_cast<int>(examples.size()), 1,
                              static_cast<int>(share.data() - examples.data())})
             : model_->Score(worker_, *batch_));
  batch_->DownloadResults(backend_);
  Must(backend_.Finish());
  WireWriter own;
  for (int i = 0; i < batch_->examples(); ++i) own.Value(Result{batch_->prediction(i), batch_->loss(i)});
  std::vector<Result> results;
  for (const std::string& part : Value(worker_.hosts.AllGather(own.bytes()))) {
    for (WireReader reader(part); !reader.at_end();) results.push_back(reader.Value<Result>());
  }
  return results;
}

Weights ModelRig::ReadWeights() {
  WireWriter own;
  for (const auto& [name, values] : ReadOwnWeights()) own.Text(name).List<double>(values);
  Weights weights;
  for (const std::string& part : Value(worker_.hosts.AllGather(own.bytes()))) {
    for (WireReader reader(part); !reader.at_end();) {
      const std::string name = reader.Text();
      const std::vector<double> values = reader.List<double>();
      EXPECT_EQ(weights.try_emplace(name, values).first->second, values)
          << "the copies of " << name << " differ";
    }
  }
  return weights;
}

Weights ModelRig::ReadOwnWeights() {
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
    Must(transfer_->Export(backend_, model_->tables(), t, false, [&](std::string_view stored) {
      for (; !stored.empty(); stored.remove_prefix(RecordBytes(table.row_floats))) {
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
    Table table = model_->tables().tables()[t];
    table.key_offset = 0;
    table.key_step = 1;
    for (uint64_t key = 0; key < spec_.features.tables[t].rows; ++key) {
      std::vector<double> row(table.dim);
      for (int c = 0; c < table.dim; ++c) row[c] = InitialEmbedding(table, key, c);
      if (table.dim > 0) weights.try_emplace(EmbeddingName(t, key), row);
      if (table.wide != 0) weights.try_emplace(WideName(t, key), 1);
    }
  }
  return weights;
}

}  // namespace tessera::engine::test
