#include "engine/model/batch.h"

#include <algorithm>

namespace tessera {

BatchCapacity BatchCapacity::For(const RowFormat& format, int examples, int planned_bag_keys) {
  constexpr uint64_t kPlannedNoteBytes = 64;
  const auto rows = static_cast<uint64_t>(examples);
  return {examples, format.bag_tables > 0 ? rows * planned_bag_keys + format.max_bag_keys : 0,
          format.max_note_bytes > 0 ? rows * kPlannedNoteBytes + format.max_note_bytes : 0};
}

Batch::Batch(MemoryPlan& plan, const RowFormat& format, BatchCapacity capacity, bool has_groups)
    : format_(format) {
  constexpr MemoryPlan::Purpose kBatches{"batches in flight",
                                         "lower --train-batch-size and --eval-batch-size"};
  const auto examples = static_cast<uint64_t>(capacity.examples);
  const uint64_t keys = capacity.Keys(format);
  plan.OnBoth(kBatches, keys, keys_);
  plan.OnBoth(kBatches, examples * format.bag_tables + 1, bag_starts_);
  plan.OnBoth(kBatches, examples * format.numbers, numbers_);
  for (Mirrored<float>* buffer : {&labels_, &weights_, &predictions_, &losses_}) {
    plan.OnBoth(kBatches, examples, *buffer);
  }
  plan.OnHost(kBatches, examples, origins_);
  plan.OnHost(kBatches, capacity.note_bytes, notes_);
  if (!has_groups) return;
  plan.OnDevice(kBatches, keys, rows_);
  plan.OnDevice(kBatches, 1, row_count_);
  plan.OnDevice(kBatches, keys, uses_);
  if (plan.device() != DeviceKind::kCpu) plan.OnDevice(kBatches, keys / kUsesPerPartialSum, stretches_);
}

void Batch::Clear(BatchCapacity limit) {
  limit_ = limit;
  examples_ = 0;
  bag_keys_ = 0;
  note_bytes_ = 0;
  bag_starts_.host[0] = 0;
}

bool Batch::Append(EncodedRow& row) {
  if (bag_keys_ + row.bag_keys > limit_.bag_keys || note_bytes_ + row.note_bytes > limit_.note_bytes) {
    return false;
  }
  const auto example = static_cast<size_t>(examples_++);
  const size_t singles = format_.single_tables;
  std::copy_n(RowFormat::SingleKeys(row), singles, keys_.host.data() + example * singles);
  std::copy_n(format_.Numbers(row), format_.numbers, numbers_.host.data() + example * format_.numbers);
  if (format_.bag_tables > 0) {
    std::copy_n(format_.BagKeys(row), row.bag_keys,
                keys_.host.data() + limit_.examples * singles + bag_keys_);
    uint32_t* ends = &bag_starts_.host[example * format_.bag_tables + 1];
    for (int bag = 0; bag < format_.bag_tables; ++bag) ends[bag] = bag_keys_ += format_.BagSizes(row)[bag];
  }
  std::copy_n(format_.Note(row), row.note_bytes, notes_.data() + note_bytes_);
  note_bytes_ += row.note_bytes;
  labels_.host[example] = row.label;
  weights_.host[example] = row.weight;
  origins_[example] = {note_bytes_, row.is_bad};
  return true;
}

void Batch::Upload(Backend& backend) {
  const auto examples = static_cast<size_t>(examples_);
  const size_t singles = format_.single_tables;
  if (!is_full() && singles > 0) {  // The bags' keys were placed behind those of a full batch.
    const uint64_t* bags = keys_.host.data() + limit_.examples * singles;
    std::copy(bags, bags + bag_keys_, keys_.host.data() + examples * singles);
  }
  keys_.Upload(backend, Stream::kKeys, keys().key_count);
  if (format_.bag_tables > 0) bag_starts_.Upload(backend, Stream::kKeys, examples * format_.bag_tables + 1);
  numbers_.Upload(backend, Stream::kKeys, examples * format_.numbers);
  labels_.Upload(backend, Stream::kKeys, examples);
  weights_.Upload(backend, Stream::kKeys, examples);
}

KeyBatch Batch::keys() const {
  return {examples_,           format_.single_tables,
          format_.bag_tables,  static_cast<uint32_t>(examples_ * format_.single_tables) + bag_keys_,
          keys_.device.data(), bag_starts_.device.data()};
}

void Batch::Attach(LossOperands& op) const {
  op.examples = examples_;
  op.labels = labels_.device.data();
  op.weights = weights_.device.data();
  op.predictions = predictions_.device.data();
  op.losses = losses_.device.data();
}

void Batch::DownloadResults(Backend& backend) const {
  predictions_.Download(backend, Stream::kCompute, examples_);
  losses_.Download(backend, Stream::kCompute, examples_);
}

std::string_view Batch::note(int example) const {
  return {notes_.data() + (example == 0 ? 0 : origins_[example - 1].note_end),
          notes_.data() + origins_[example].note_end};
}

}  // namespace tessera
