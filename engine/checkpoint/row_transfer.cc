#include "engine/checkpoint/row_transfer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

namespace tessera::engine {

constexpr const char* kStrayKey = "its keys are out of order";

RowTransfer::RowTransfer(MemoryPlan& plan, int widest_row) {
  constexpr MemoryPlan::Purpose kPurpose{"saving and loading"};
  constexpr size_t kKeys = 1 << 14;
  const size_t floats = std::max(1 << 17, widest_row);
  plan.OnBoth(kPurpose, 1 << 16, directory_);
  plan.OnBoth(kPurpose, kKeys, keys_);
  plan.OnBoth(kPurpose, floats, rows_);
  plan.OnHost(kPurpose, kKeys * sizeof(uint64_t) + floats * sizeof(float), stored_);
}

bool RowTransfer::AreFinite(const Table& table, std::string_view stored_rows) {
  const int halves = table.is_half ? table.dim : 0;
  int not_finite = 0;
  for (size_t first = 0; first < stored_rows.size(); first += RecordBytes(table.row_floats)) {
    const char* row = &stored_rows[first + sizeof(uint64_t)];
    for (int c = 0; c < halves; ++c) {
      HalfBits bits = 0;
      std::memcpy(&bits, row + c * sizeof(bits), sizeof(bits));
      not_finite |= static_cast<int>(!IsFiniteHalf(bits));
    }
    for (int i = CeilDiv(halves, 2); i < table.row_floats; ++i) {
      float value = 0;
      std::memcpy(&value, row + i * sizeof(value), sizeof(value));
      not_finite |= static_cast<int>(!std::isfinite(value));
    }
  }
  return not_finite == 0;
}

size_t RowTransfer::RowsPerPiece(size_t row_floats) const {
  return std::min(keys_.host.size(), rows_.host.size() / row_floats);
}

absl::Status RowTransfer::WritePiece(int floats, size_t count, Write write) const {
  for (size_t i = 0; i < count; ++i) {
    char* stored = &stored_[i * RecordBytes(floats)];
    std::memcpy(stored, &keys_.host[i], sizeof(uint64_t));
    std::memcpy(stored + sizeof(uint64_t), &rows_.host[i * floats], floats * sizeof(float));
  }
  return write({stored_.data(), count * RecordBytes(floats)});
}

absl::Status RowTransfer::ExportPiece(Backend& backend, EmbeddingTables& tables, int table, size_t count,
                                      Write write) const {
  const int floats = tables.tables()[table].row_floats;
  keys_.Upload(backend, Stream::kCompute, count);
  backend.ReadRows(tables.device_view(), table, keys_.device.data(),
                   {rows_.device.data(), static_cast<int>(count), floats, floats});
  rows_.Download(backend, Stream::kCompute, count * floats);
  TESSERA_RETURN_IF_ERROR(backend.Finish());
  for (uint64_t& key : keys_.host.first(count)) key = tables.tables()[table].WholeKey(key);
  return WritePiece(floats, count, write);
}

absl::Status RowTransfer::ExportResident(Backend& backend, EmbeddingTables& tables, int table,
                                         bool only_changed, Write write) const {
  const Table& shape = tables.tables()[table];
  const TableSet set = tables.device_view();
  const std::span changed(set.changed + shape.first_entry / 32, CeilDiv<uint64_t>(shape.key_count, 32));
  const std::span words =
      only_changed ? changed : std::span(set.directory + shape.first_entry, shape.key_count);
  const size_t piece = RowsPerPiece(shape.row_floats);
  size_t count = 0;
  for (uint64_t first = 0; first < words.size(); first += directory_.host.size()) {
    const size_t size = std::min<uint64_t>(directory_.host.size(), words.size() - first);
    backend.Copy(Stream::kCompute, directory_.host.data(), &words[first], size * sizeof(uint32_t));
    TESSERA_RETURN_IF_ERROR(backend.Finish());
    for (size_t i = 0; i < size; ++i) {
      for (uint32_t left = only_changed ? directory_.host[i] : std::min(directory_.host[i], 1U); left != 0;
           left &= left - 1) {
        keys_.host[count++] = only_changed ? 32 * (first + i) + std::countr_zero(left) : first + i;
        if (count == piece)
          TESSERA_RETURN_IF_ERROR(ExportPiece(backend, tables, table, std::exchange(count, 0), write));
      }
    }
  }
  backend.Clear({reinterpret_cast<float*>(changed.data()), changed.size()});
  return count == 0 ? backend.Finish() : ExportPiece(backend, tables, table, count, write);
}

absl::Status RowTransfer::Export(Backend& backend, EmbeddingTables& tables, int table, bool only_changed,
                                 Write write) const {
  RowCache* const cache = tables.CacheOf(table);
  if (cache == nullptr) return ExportResident(backend, tables, table, only_changed, write);
  return cache->Export(backend, table, only_changed, keys_.host, rows_.host, [&](size_t count) {
    return WritePiece(tables.tables()[table].row_floats, count, write);
  });
}

absl::Status RowTransfer::ImportPiece(Backend& backend, EmbeddingTables& tables, int table,
                                      size_t count) const {
  if (RowCache* cache = tables.CacheOf(table))
    return cache->Insert(backend, tables.device_view(), table, keys_.host.first(count), rows_.host.data());
  const int floats = tables.tables()[table].row_floats;
  keys_.Upload(backend, Stream::kCompute, count);
  rows_.Upload(backend, Stream::kCompute, count * floats);
  backend.InsertRows(tables.device_view(), table, keys_.device.data(),
                     {rows_.device.data(), static_cast<int>(count), floats, floats});
  return backend.Finish();
}

absl::Status RowTransfer::Import(Backend& backend, EmbeddingTables& tables, int table,
                                 const SectionReader& stored, const RowCodec& codec, bool has_same_state,
                                 uint64_t& rows_left) const {
  const pb::Section& section = stored.section();
  Table shape = tables.tables()[table];
  shape.layout = RowLayout::Packed(shape.layout.weight_floats, shape.layout.state_floats, shape.row_floats);
  const KeyShare share = tables.ShareOf(table);
  const TableSpec& spec = tables.spec().features.tables[table];
  RowCache* const cache = tables.use() == Use::kScoring ? tables.CacheOf(table) : nullptr;
  uint32_t next_position = 0;
  if (cache != nullptr) {
    TESSERA_ASSIGN_OR_RETURN(
        next_position,
        cache->saved_rows().Add({stored.file(), stored.path(), section.offset() + sizeof(uint64_t),
                                 RecordBytes(section.row_floats()), section.rows(), codec,
                                 tables.has_half_rows()}));
  }
  const size_t piece = RowsPerPiece(shape.row_floats);
  size_t kept = 0;
  RecordReader records(stored, RecordReader::Order::kAscending, stored_);
  TESSERA_RETURN_IF_ERROR(records.ForEach([&](uint64_t key, const char* row) {
    const uint32_t position = next_position++;
    const uint64_t shared = SharedBy(spec, key);
    if ((!spec.is_exact() && key >= spec.rows) || shared % section.key_step() != section.key_offset())
      return stored.Damaged(kStrayKey);
    if (!share.Has(shared)) return absl::OkStatus();
    const uint32_t own_key = spec.is_exact() ? tables.key_map(table).Find(key) : key / share.step;
    if (own_key == RecentKeys::kNone) return absl::OkStatus();  // It was evicted later.
    if (!spec.is_exact() && rows_left-- == 0) return stored.Damaged(kStrayKey);
    float* copy = &rows_.host[kept * shape.row_floats];
    codec.ToTableRow(row, shape.is_half, copy);
    if (tables.use() == Use::kTraining && has_same_state) {
      std::memcpy(EmbeddingState(shape, copy), row + codec.Bytes(),
                  (shape.row_floats - shape.WeightFloats()) * sizeof(float));
    } else if (tables.use() == Use::kTraining) {
      InitializeRowState(shape, tables.starting_rules(), copy, 0, 1);
    }
    if (cache != nullptr) {
      cache->Adopt(table, own_key, position, copy);
      return absl::OkStatus();
    }
    keys_.host[kept++] = own_key;
    return kept < piece ? absl::OkStatus() : ImportPiece(backend, tables, table, std::exchange(kept, 0));
  }));
  return section.rows() == 0 ? absl::OkStatus() : ImportPiece(backend, tables, table, kept);
}

absl::Status RowTransfer::ExportKeys(KeyMap& keys, Write write) const {
  absl::Status status;
  size_t count = 0;
  keys.ForEachKey([&](uint64_t key, uint32_t sightings) {
    keys_.host[count] = key;
    std::memcpy(&rows_.host[count++], &sightings, sizeof(sightings));
    if (count == RowsPerPiece(1)) status = WritePiece(1, std::exchange(count, 0), write);
    return status.ok();
  });
  return status.ok() ? WritePiece(1, count, write) : status;
}

absl::Status RowTransfer::ImportKeys(EmbeddingTables& tables, int table, const SectionReader& stored,
                                     uint64_t& rows_left) const {
  const TableSpec& spec = tables.spec().features.tables[table];
  const KeyShare share = tables.ShareOf(table);
  return RecordReader(stored, RecordReader::Order::kAny, stored_).ForEach([&](uint64_t key, const char* row) {
    uint32_t sightings = 0;
    std::memcpy(&sightings, row, sizeof(sightings));
    const uint64_t partition = SharedBy(spec, key);
    if (partition % stored.section().key_step() != stored.section().key_offset())
      return stored.Damaged(kStrayKey);
    if (!share.Has(partition)) return absl::OkStatus();
    if (sightings == 0 && rows_left-- == 0) return stored.Damaged(kStrayKey);
    tables.key_map(table).Restore(key, sightings);
    return absl::OkStatus();
  });
}

}  // namespace tessera::engine
