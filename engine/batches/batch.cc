#include "engine/batches/batch.h"

#include <algorithm>

namespace tessera::engine {

BatchCapacity BatchCapacity::For(const RowFormat& format, int examples, int planned_bag_keys) {
  constexpr uint64_t kPlannedNoteBytes = 64;
  const auto rows = static_cast<uint64_t>(examples);
  return {examples, format.bag_tables > 0 ? rows * planned_bag_keys + format.max_bag_keys : 0,
          format.max_note_bytes > 0 ? rows * kPlannedNoteBytes + format.max_note_bytes : 0};
}

BatchCapacity BatchCapacity::ShareOf(const RowFormat& format, int ranks) const {
  if (format.HasOneSize()) return {CeilDiv(examples, ranks)};
  const uint64_t extra = 2 * ExtraBytes(bag_keys, note_bytes) / ranks + 1;
  return {std::min(examples, 2 * examples / ranks + 2),
          std::min(bag_keys, extra / sizeof(uint64_t) + format.max_bag_keys),
          std::min(note_bytes, extra + format.max_note_bytes)};
}

uint64_t BatchCapacity::MostWords(const RowFormat& format) const {
  const uint64_t padded_row = format.Bytes(0, format.max_note_bytes > 0 ? 1 : 0);
  const uint64_t padded_weights = format.has_bag_weights ? (bag_keys + examples) * sizeof(float) : 0;
  return CeilDiv<uint64_t>(examples * padded_row + padded_weights + note_bytes, sizeof(uint64_t)) + bag_keys;
}

uint32_t PaddedCount(uint32_t padded, uint32_t count, uint64_t capacity) {
  if (count <= padded) return padded;
  return static_cast<uint32_t>(
      std::min(count + count / 32 + static_cast<uint64_t>(16 * std::sqrt(count)), capacity));
}

Batch::Batch(MemoryPlan& plan, const RowFormat& format, BatchCapacity capacity, size_t slot, int outputs)
    : format_(format), slot_(slot), classes_(outputs > 1 ? outputs : 0) {
  const auto examples = static_cast<uint64_t>(capacity.examples);
  const uint64_t keys = capacity.Keys(format);
  plan.OnHost(kBatchesPurpose, keys, keys_);
  if (plan.device() != DeviceKind::kCpu) plan.OnBoth(kBatchesPurpose, keys, narrow_keys_);
  plan.OnBoth(kBatchesPurpose, examples * format.bag_tables + 1, bag_starts_);
  if (format.has_bag_weights) plan.OnBoth(kBatchesPurpose, capacity.bag_keys, bag_weights_);
  plan.OnBoth(kBatchesPurpose, examples * format.numbers, numbers_);
  for (Mirrored<float>* buffer : {&labels_, &weights_, &predictions_, &losses_}) {
    plan.OnBoth(kBatchesPurpose, examples, *buffer);
  }
  plan.OnBoth(kBatchesPurpose, examples * classes_, probabilities_);
  plan.OnBoth(kBatchesPurpose, 1, totals_);
  plan.OnHost(kBatchesPurpose, examples, origins_);
  plan.OnHost(kBatchesPurpose, capacity.note_bytes, notes_);
}

void Batch::Resize(Place end) {
  most_examples_ = end.example;
  end_ = end;
  is_padded_ = false;
  prediction_limits_ = {-HUGE_VALF, HUGE_VALF};
  bag_starts_.host[0] = 0;
}

void Batch::Clear(int most_examples) {
  Resize({});
  most_examples_ = most_examples;
}

void Batch::Write(Place& place, EncodedRow& row) {
  const auto example = static_cast<size_t>(place.example++);
  const size_t singles = format_.single_tables;
  const auto put_keys = [&](const uint64_t* keys, size_t count, size_t position) {
    if (narrows_at_once_) {
      std::copy_n(keys, count, narrow_keys_.host.data() + position);
    } else {
      std::copy_n(keys, count, keys_.data() + position);
    }
  };
  put_keys(RowFormat::SingleKeys(row), singles, example * singles);
  std::copy_n(format_.Numbers(row), format_.numbers, numbers_.host.data() + example * format_.numbers);
  if (format_.bag_tables > 0) {
    put_keys(format_.BagKeys(row), row.bag_keys, most_examples_ * singles + place.bag_keys);
    if (format_.has_bag_weights) {
      std::copy_n(format_.BagWeights(row), row.bag_keys, bag_weights_.host.data() + place.bag_keys);
    }
    uint32_t* ends = &bag_starts_.host[example * format_.bag_tables + 1];
    for (int bag = 0; bag < format_.bag_tables; ++bag)
      ends[bag] = place.bag_keys += format_.BagSizes(row)[bag];
  }
  if (row.note_bytes > 0) std::copy_n(format_.Note(row), row.note_bytes, notes_.data() + place.note_bytes);
  place.note_bytes += row.note_bytes;
  labels_.host[example] = row.label;
  weights_.host[example] = row.weight;
  origins_[example] = {place.note_bytes, row.is_bad};
}

// The bags' keys were placed behind those of a full batch.
void Batch::Seal() {
  const size_t singles = format_.single_tables;
  if (end_.example == most_examples_ || singles == 0) return;
  const auto move = [&](auto* keys) {
    const auto* bags = keys + most_examples_ * singles;
    std::copy(bags, bags + end_.bag_keys, keys + end_.example * singles);
  };
  narrows_at_once_ ? move(narrow_keys_.host.data()) : move(keys_.data());
  most_examples_ = end_.example;
}

void Batch::Upload(ThreadPool& pool, Backend& backend) const {
  const auto examples = static_cast<size_t>(end_.example);
  if (!narrow_keys_.host.empty()) {
    constexpr int64_t kKeysPerTask = 16 << 10;
    pool.ParallelRanges(
        narrows_at_once_ ? 0 : host_keys().key_count, kKeysPerTask, [&](int64_t begin, int64_t end) {
          std::copy(keys_.begin() + begin, keys_.begin() + end, narrow_keys_.host.begin() + begin);
        });
    narrow_keys_.Upload(backend, Stream::kKeys, host_keys().key_count);
  }
  if (format_.bag_tables > 0) bag_starts_.Upload(backend, Stream::kKeys, examples * format_.bag_tables + 1);
  if (format_.has_bag_weights) bag_weights_.Upload(backend, Stream::kKeys, end_.bag_keys);
  numbers_.Upload(backend, Stream::kKeys, examples * format_.numbers);
  labels_.Upload(backend, Stream::kKeys, examples);
  weights_.Upload(backend, Stream::kKeys, examples);
}

void Batch::PadKeys() {
  is_padded_ = !narrow_keys_.host.empty() && format_.bag_tables > 0;
  const uint32_t singles = host_keys().SingleKeys();
  padded_keys_ = singles + PaddedCount(padded_keys_ - std::min(padded_keys_, singles), end_.bag_keys,
                                       keys_.size() - singles);
}

KeyBatch Batch::keys() const {
  KeyBatch keys = KeysIn(narrow_keys_.host.empty() ? keys_ : std::span<uint64_t>(), bag_starts_.device,
                         bag_weights_.device);
  keys.narrow_keys = narrow_keys_.device.data();
  if (is_padded_) keys.key_count = padded_keys_;
  return keys;
}

KeyBatch Batch::KeysIn(std::span<const uint64_t> keys, std::span<const uint32_t> bag_starts,
                       std::span<const float> bag_weights) const {
  const uint32_t count = static_cast<uint32_t>(end_.example * format_.single_tables) + end_.bag_keys;
  return {end_.example, format_.single_tables, format_.bag_tables, count, keys.data(), bag_starts.data(),
          nullptr,      bag_weights.data()};
}

void Batch::Attach(Routing& op) const {
  op.keys = narrow_keys_.host.empty() ? keys_.data() : nullptr;
  op.narrow_keys = narrow_keys_.device.data();
  op.weights = bag_weights_.device.data();
}

void Batch::Attach(LossOperands& op, int first, int most) const {
  op.examples = std::min(most, end_.example - first);
  op.labels = labels_.device.data() + first;
  op.weights = weights_.device.data() + first;
  op.predictions = predictions_.device.data() + first;
  op.probabilities = probabilities_.device.data() + static_cast<size_t>(first) * classes_;
  op.losses = losses_.device.data() + first;
}

ScoredExamples Batch::Scored(LossKind kind) const {
  return {kind,
          end_.example,
          labels_.device.data(),
          weights_.device.data(),
          predictions_.device.data(),
          losses_.device.data(),
          prediction_limits_.first,
          prediction_limits_.second};
}

void Batch::DownloadResults(Backend& backend) const {
  predictions_.Download(backend, Stream::kCompute, end_.example);
  probabilities_.Download(backend, Stream::kCompute, end_.example * classes_);
  losses_.Download(backend, Stream::kCompute, end_.example);
}

std::string_view Batch::note(int example) const {
  return {notes_.data() + (example == 0 ? 0 : origins_[example - 1].note_end),
          notes_.data() + origins_[example].note_end};
}

}  // namespace tessera::engine
