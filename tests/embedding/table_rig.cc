#include "tests/embedding/table_rig.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/base/wire.h"
#include "engine/runtime/workspace.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

size_t BagKeys(const RowFormat& format, const Lookups& example) {
  size_t count = 0;
  for (const Lookups::Feature& feature : std::span(example.sparse_features).subspan(format.single_tables))
    count += feature.keys.size();
  return count;
}

template <typename T>
T Take(std::string_view& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

}  // namespace

TableRig::TableRig(const Worker& worker, ModelSpec spec, const std::vector<std::vector<Lookups>>& batches,
                   const Setting& setting)
    : worker_(worker), spec_(std::move(spec)), layout_(spec_.features), plan_(worker.backend.kind()) {
  const FeatureSchema& features = spec_.features;
  const int ranks = worker.hosts.ranks();
  format_ = {.single_tables = features.single_tables,
             .bag_tables = features.SparseFeatureCount() - features.single_tables,
             .has_bag_weights = setting.has_weights};
  BatchLimits limits{format_};
  const auto make_room = [&](std::span<const Lookups> examples, BatchCapacity& capacity) {
    uint64_t keys = 0;
    for (const Lookups& example : examples) keys += BagKeys(format_, example);
    capacity = {std::max(capacity.examples, static_cast<int>(examples.size())),
                std::max(capacity.bag_keys, keys)};
  };
  for (const std::vector<Lookups>& batch : batches) {
    make_room(batch, limits.whole);
    make_room(OwnShare(batch), limits.share);
  }
  Sharding sharding{worker.hosts.rank(), ranks};
  for (const TableSpec& table : features.tables) {
    const Placement kind = table.is_exact() ? Placement::kSplit : setting.placement;
    sharding.tables.push_back(
        {ranks == 1 ? Placement::kWhole : kind, static_cast<int>(sharding.tables.size() % ranks)});
  }
  const Needs needs{.spec = &spec_,
                    .device = plan_.device(),
                    .batch = limits.whole,
                    .most_rows = [](size_t /*table*/, KeyShare share) { return share.count; }};
  const TierChoice tiers =
      setting.spill_directory.empty() ? TierChoice() : TierChoice{true, {1, true}, {1, true}};
  tables_ = std::make_unique<EmbeddingTables>(plan_, spec_, needs.LayoutFor(sharding, tiers).tables);
  exact_ = std::make_unique<ExactTranslator>(plan_, *tables_, limits);
  lookup_ =
      ranks == 1 ? PlanLocalLookup(plan_, *tables_, limits) : PlanShardedLookup(plan_, *tables_, limits);
  batch_ = std::make_unique<Batch>(plan_, format_, limits.share, 0);
  transfer_ = std::make_unique<RowTransfer>(plan_, 0);
  const uint64_t examples = limits.share.examples;
  plan_.OnBoth(kBatchesPurpose, examples * RoundUp(layout_.embedding_width, kQuadFloats), input_);
  plan_.OnBoth(kBatchesPurpose, examples * layout_.wide_terms, wide_terms_);
  plan_.OnBoth(kBatchesPurpose, examples, logit_gradients_);
  plan_.OnDevice(kBatchesPurpose, Communicator::ScratchFloats(lookup_->most_reduced_floats(), ranks),
                 reduction_scratch_);
  Must(plan_.Allocate(worker.backend));
  worker.devices.SetScratch(reduction_scratch_);
  Must(lookup_->Start(worker.backend));
  Must(worker.hosts.Agree(tables_->Start(worker.backend, setting.spill_directory)));
  Must(worker.backend.Finish());
}

std::span<const Lookups> TableRig::OwnShare(const std::vector<Lookups>& batch) const {
  const auto start = [&](int rank) { return batch.data() + batch.size() * rank / worker_.hosts.ranks(); };
  return {start(worker_.hosts.rank()), start(worker_.hosts.rank() + 1)};
}

void TableRig::Append(const Lookups& example) {
  std::vector<uint64_t> words(format_.Bytes(BagKeys(format_, example), 0) / sizeof(uint64_t));
  auto& row = *reinterpret_cast<EncodedRow*>(words.data());
  std::vector<float> weights;
  for (int f = 0; f < std::ssize(example.sparse_features); ++f) {
    const Lookups::Feature& feature = example.sparse_features[f];
    if (f < format_.single_tables) {
      RowFormat::SingleKeys(row)[f] = feature.keys.empty() ? kNoKey : feature.keys[0];
      continue;
    }
    format_.BagSizes(row)[f - format_.single_tables] = feature.keys.size();
    for (const uint64_t key : feature.keys) format_.BagKeys(row)[row.bag_keys++] = key;
    weights.insert(weights.end(), feature.weights.begin(), feature.weights.end());
  }
  if (format_.has_bag_weights) std::copy(weights.begin(), weights.end(), format_.BagWeights(row));
  batch_->Append(row);
}

std::vector<std::vector<double>> TableRig::Train(const std::vector<Lookups>& batch,
                                                 const TrainingStep& step) {
  Backend& backend = worker_.backend;
  const std::span<const Lookups> share = OwnShare(batch);
  const auto examples = static_cast<int>(share.size());
  batch_->Clear(examples);
  for (const Lookups& example : share) Append(example);
  batch_->Seal();
  Must(exact_->Translate(worker_, *batch_, Use::kTraining));
  Must(lookup_->Prepare(worker_, *batch_, Use::kTraining));
  Must(backend.Finish());

  const int width = layout_.embedding_width;
  const int pitch = RoundUp(width, kQuadFloats);
  const int terms = layout_.wide_terms;
  const Matrix<float> input{input_.device.data(), examples, width, pitch};
  Must(lookup_->Pool(worker_, *batch_,
                     {{}, 0, input, {wide_terms_.device.data(), terms, examples, examples}}));
  input_.Download(backend, Stream::kCompute, share.size() * pitch);
  wide_terms_.Download(backend, Stream::kCompute, share.size() * terms);
  Must(backend.Finish());
  std::vector<std::vector<double>> pooled;
  for (size_t i = 0; i < share.size(); ++i) {
    float* row = &input_.host[i * pitch];
    double& wide = pooled.emplace_back(row, row + width).emplace_back();
    for (int term = 0; term < terms; ++term) wide += wide_terms_.host[term * share.size() + i];
    for (const Lookups::Feature& feature : share[i].sparse_features)
      row = std::copy(feature.gradient.begin(), feature.gradient.end(), row);
    logit_gradients_.host[i] = share[i].logit_gradient;
  }

  input_.Upload(backend, Stream::kCompute, share.size() * pitch);
  logit_gradients_.Upload(backend, Stream::kCompute, share.size());
  const RowRules rules{spec_.embedding_optimizer.For(step), spec_.wide_optimizer.For(step)};
  Must(lookup_->Update(worker_, *batch_, rules, {input, {logit_gradients_.device.data(), examples, 1, 1}}));
  Must(worker_.devices.Join());
  Must(backend.Finish());
  return pooled;
}

Rows TableRig::ReadRows() {
  WireWriter own;
  for (int t = 0; t < std::ssize(spec_.features.tables); ++t) {
    const Table& table = tables_->tables()[t];
    Must(transfer_->Export(worker_.backend, *tables_, t, false, [&](std::string_view stored) {
      for (; !stored.empty(); stored.remove_prefix(RecordBytes(table.row_floats))) {
        std::string_view rest = stored;
        own.Value(t).Value(Take<uint64_t>(rest));
        std::vector<double> row(table.dim);
        for (double& value : row)
          value = table.is_half ? static_cast<float>(Take<_Float16>(rest)) : Take<float>(rest);
        if (table.is_half && table.dim % 2 != 0) {
          EXPECT_EQ(Take<uint16_t>(rest), 0);
        }
        row.push_back(table.wide != 0 ? Take<float>(rest) : 0);
        own.List<double>(row);
      }
      return absl::OkStatus();
    }));
  }
  Rows rows;
  for (const std::string& part : Value(worker_.hosts.AllGather(own.bytes()))) {
    for (WireReader reader(part); !reader.at_end();) {
      const Rows::key_type name{reader.Value<int>(), reader.Value<uint64_t>()};
      const std::vector<double> row = reader.List<double>();
      EXPECT_EQ(rows.try_emplace(name, row).first->second, row) << "the copies of a row differ";
    }
  }
  return rows;
}

}  // namespace tessera::engine::test
