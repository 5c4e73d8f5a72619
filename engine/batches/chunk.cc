#include "engine/batches/chunk.h"

namespace tessera::engine {
namespace {

void WriteBadRow(const TextFiles& files, const BadRow& row, WireWriter& writer) {
  writer.Value<int64_t>(row.file - files.files.data()).Value(row.offset).Value(row.fault.cell);
  writer.Text(row.fault.cause);
}

BadRow ReadBadRow(const TextFiles& files, WireReader& reader) {
  return {&files.files.at(reader.Value<int64_t>()),
          reader.Value<uint64_t>(),
          {reader.Value<int>(), reader.Text()}};
}

}  // namespace

void Chunk::Write(const TextFiles& files, WireWriter& writer) const {
  writer.Value(turn).Value(number).Value(rows).Value(words).List<Extent>(ends).Status(status);
  writer.Value(bad_rows.count).Value(bad_rows.examples.size()).Value(bad_rows.unskippable.has_value());
  for (const BadRow& row : bad_rows.examples) WriteBadRow(files, row, writer);
  if (bad_rows.unskippable) WriteBadRow(files, *bad_rows.unskippable, writer);
}

Chunk Chunk::Read(const TextFiles& files, WireReader& reader) {
  Chunk chunk{.turn = reader.Value<Turn>(),
              .number = reader.Value<uint32_t>(),
              .rows = reader.Value<uint32_t>(),
              .words = reader.Value<uint32_t>(),
              .ends = reader.List<Extent>(),
              .status = reader.Status()};
  chunk.bad_rows.count = reader.Value<int64_t>();
  chunk.bad_rows.examples.resize(reader.Value<size_t>());
  const bool has_unskippable = reader.Value<bool>();
  for (BadRow& row : chunk.bad_rows.examples) row = ReadBadRow(files, reader);
  if (has_unskippable) chunk.bad_rows.unskippable = ReadBadRow(files, reader);
  return chunk;
}

}  // namespace tessera::engine
