#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/checkpoint/section_io.h"
#include "engine/embedding/tables/embedding_tables.h"

namespace tessera::engine {

// Moves a table's rows between the device and their stored records, a bounded piece at a time.
class RowTransfer {
 public:
  static bool AreFinite(const Table& table, std::string_view stored_rows);

  // `widest_row` is in floats, as stored.
  RowTransfer(MemoryPlan& plan, int widest_row);

  using Write = absl::FunctionRef<absl::Status(std::string_view stored_rows)>;

  // Nothing else may be using the tables during any of these.

  // Passes on this rank's rows in the order of their keys: all that exist, or those that training has used
  // since the last export.
  absl::Status Export(Backend& backend, EmbeddingTables& tables, int table, bool only_changed,
                      Write write) const;
  // Creates or replaces those of the rows that are this rank's, and takes them off `rows_left`. Without
  // `has_same_state`, training takes only the weights.
  absl::Status Import(Backend& backend, EmbeddingTables& tables, int table, const SectionReader& stored,
                      const RowCodec& codec, bool has_same_state, uint64_t& rows_left) const;

  // The same for the keys of an exact table, as rows of one 32-bit number. They come before its rows.
  absl::Status ExportKeys(KeyMap& keys, Write write) const;
  absl::Status ImportKeys(EmbeddingTables& tables, int table, const SectionReader& stored,
                          uint64_t& rows_left) const;

 private:
  size_t RowsPerPiece(size_t row_floats) const;
  absl::Status WritePiece(int floats, size_t count, Write write) const;
  absl::Status ExportPiece(Backend& backend, EmbeddingTables& tables, int table, size_t count,
                           Write write) const;
  absl::Status ExportResident(Backend& backend, EmbeddingTables& tables, int table, bool only_changed,
                              Write write) const;
  absl::Status ImportPiece(Backend& backend, EmbeddingTables& tables, int table, size_t count) const;

  Mirrored<uint32_t> directory_;
  Mirrored<uint64_t> keys_;
  Mirrored<float> rows_;
  std::span<char> stored_;
};

}  // namespace tessera::engine
