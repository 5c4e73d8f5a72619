#include "engine/checkpoint/row_transfer.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tessera {

RowTransfer::RowTransfer(MemoryPlan& plan, int widest_row) {
  constexpr MemoryPlan::Purpose kPurpose{"saving and loading"};
  constexpr size_t kKeys = 1 << 14;
  const size_t floats = std::max(1 << 17, widest_row);
  plan.OnBoth(kPurpose, 1 << 16, directory_);
  plan.OnBoth(kPurpose, kKeys, keys_);
  plan.OnBoth(kPurpose, floats, rows_);
  plan.OnHost(kPurpose, kKeys * sizeof(uint64_t) + floats * sizeof(float), stored_);
}

size_t RowTransfer::RowsPerPiece(size_t row_floats) const {
  return std::min(keys_.host.size(), rows_.host.size() / row_floats);
}

absl::Status RowTransfer::WritePiece(int floats, size_t count,
                                     absl::FunctionRef<absl::Status(std::string_view)> write) const {
  for (size_t i = 0; i < count; ++i) {
    char* stored = &stored_[i * StoredBytes(floats)];
    std::memcpy(stored, &keys_.host[i], sizeof(uint64_t));
    std::memcpy(stored + sizeof(uint64_t), &rows_.host[i * floats], floats * sizeof(float));
  }
  return write({stored_.data(), count * StoredBytes(floats)});
}

absl::Status RowTransfer::ExportPiece(Backend& backend, EmbeddingTables& tables, int table, size_t count,
                                      absl::FunctionRef<absl::Status(std::string_view)> write) const {
  const int floats = tables.tables()[table].row_floats;
  keys_.Upload(backend, Stream::kCompute, count);
  backend.ReadRows(tables.device_view(), table, keys_.device.data(),
                   {rows_.device.data(), static_cast<int>(count), floats, floats});
  rows_.Download(backend, Stream::kCompute, count * floats);
  TESSERA_RETURN_IF_ERROR(backend.Finish());
  for (uint64_t& key : keys_.host.first(count)) key = tables.tables()[table].WholeKey(key);
  return WritePiece(floats, count, write);
}

absl::Status RowTransfer::Export(Backend& backend, EmbeddingTables& tables, int table,
                                 absl::FunctionRef<absl::Status(std::string_view)> write) const {
  const Table& shape = tables.tables()[table];
  if (RowCache* cache = tables.CacheOf(table)) {
    return cache->Export(backend, table, keys_.host, rows_.host,
                         [&](size_t count) { return WritePiece(shape.row_floats, count, write); });
  }
  const size_t piece = RowsPerPiece(shape.row_floats);
  size_t count = 0;
  for (uint64_t first = 0; first < shape.key_count; first += directory_.host.size()) {
    const size_t entries = std::min<uint64_t>(directory_.host.size(), shape.key_count - first);
    backend.Copy(Stream::kCompute, directory_.host.data(),
                 tables.device_view().directory + shape.first_entry + first, entries * sizeof(uint32_t));
    TESSERA_RETURN_IF_ERROR(backend.Finish());
    for (size_t i = 0; i < entries; ++i) {
      keys_.host[count] = first + i;
      count += static_cast<size_t>(directory_.host[i] != 0);
      if (count == piece) {
        TESSERA_RETURN_IF_ERROR(ExportPiece(backend, tables, table, std::exchange(count, 0), write));
      }
    }
  }
  return count == 0 ? absl::OkStatus() : ExportPiece(backend, tables, table, count, write);
}

absl::StatusOr<bool> RowTransfer::Import(Backend& backend, EmbeddingTables& tables, int table,
                                         const Stored& stored, uint64_t& room,
                                         absl::FunctionRef<absl::Status(std::span<char>)> read) const {
  const int floats = tables.tables()[table].row_floats;
  const KeyShare share = tables.ShareOf(table);
  const TableSpec& spec = tables.spec().features.tables[table];
  const uint64_t keys = spec.is_exact() ? kNoKey : spec.rows;
  const size_t row_bytes = StoredBytes(stored.row_floats);
  RowCache* const cache = tables.CacheOf(table);
  TESSERA_ASSIGN_OR_RETURN(uint32_t position, cache == nullptr ? 0 : cache->saved_rows().Add(stored.run));
  uint64_t least_key = 0;
  for (uint64_t left = stored.run.rows; left > 0;) {
    const size_t piece = std::min<uint64_t>(left, RowsPerPiece(stored.row_floats));
    TESSERA_RETURN_IF_ERROR(read(stored_.first(piece * row_bytes)));
    size_t kept = 0;
    for (size_t i = 0; i < piece; ++i, ++position) {
      uint64_t key = 0;
      std::memcpy(&key, &stored_[i * row_bytes], sizeof(key));
      const uint64_t shared = SharedBy(spec, key);
      if (key < least_key || key >= keys || shared % stored.key_step != stored.key_offset) return false;
      least_key = key + 1;
      if (!share.Has(shared)) continue;
      if (room-- == 0) return false;
      const char* row = &stored_[i * row_bytes + sizeof(key)];
      const uint32_t own_key = spec.is_exact() ? tables.key_map(table).Add(key) : key / share.step;
      if (cache != nullptr) {
        cache->Adopt(table, own_key, position, row);
      } else {
        keys_.host[kept] = own_key;
        std::memcpy(&rows_.host[kept++ * floats], row, floats * sizeof(float));
      }
    }
    keys_.Upload(backend, Stream::kCompute, kept);
    rows_.Upload(backend, Stream::kCompute, kept * floats);
    backend.InsertRows(tables.device_view(), table, keys_.device.data(),
                       {rows_.device.data(), static_cast<int>(kept), floats, floats});
    TESSERA_RETURN_IF_ERROR(backend.Finish());
    left -= piece;
  }
  return true;
}

}  // namespace tessera
