#include "engine/features/sampler.h"

#include <algorithm>

#include "engine/data/column_index.h"
#include "kernels/host_memory.h"

namespace tessera {

absl::StatusOr<Sampler::Outcome> Sampler::Pass(std::span<const std::string> columns,
                                               absl::FunctionRef<void(const Row&)> visit) {
  const TextFiles& files = source_.files();
  std::vector<std::vector<int>> positions(files.layouts.size());
  for (int layout = 0; layout < std::ssize(positions); ++layout) {
    const ColumnIndex index(files, layout);
    for (const std::string& name : columns) {
      TESSERA_ASSIGN_OR_RETURN(positions[layout].emplace_back(), index.Find(name));
    }
  }
  TESSERA_ASSIGN_OR_RETURN(const Allocation memory, AllocateHost(sizes_.BufferBytes()));
  const std::span buffer(static_cast<char*>(memory.get()), sizes_.BufferBytes());
  std::vector<std::string_view> cells(files.MostColumns());
  std::vector<std::string_view> chosen(columns.size());

  Outcome outcome;
  TESSERA_RETURN_IF_ERROR(source_.BeginEpoch(0, buffer));
  while (true) {
    TESSERA_ASSIGN_OR_RETURN(const std::optional<BlockSource::Ticket> ticket, source_.Next(buffer));
    if (!ticket) break;
    TESSERA_ASSIGN_OR_RETURN(const TextBlock block, source_.Redeem(*ticket, buffer));
    const Layout& layout = files.LayoutOf(*block.file);
    RecordSplitter splitter(block.text, layout.dialect);
    for (Record record; splitter.Next(cells, record);) {
      if (outcome.rows == rows_ || outcome.bad_rows.count == rows_) return outcome;
      const size_t bytes = splitter.position() - record.offset;
      if (auto fault = CheckShape(record, layout.columns.size(), bytes, sizes_.max_row_bytes)) {
        outcome.bad_rows.Add({block.file, block.offset + record.offset, *std::move(fault)});
        continue;
      }
      for (size_t i = 0; i < chosen.size(); ++i) chosen[i] = cells[positions[block.file->layout][i]];
      if (std::all_of(chosen.begin(), chosen.end(), [](std::string_view cell) { return cell.empty(); }))
        continue;
      outcome.saw_quoted_line_break |= record.has_quoted_line_break;
      ++outcome.rows;
      visit({chosen, layout.dialect.delimiter});
    }
  }
  outcome.saw_every_row = true;
  return outcome;
}

}  // namespace tessera
