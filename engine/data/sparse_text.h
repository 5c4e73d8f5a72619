// libsvm and libffm: lines of "label[:weight] [qid:7] [field:]index:value ... [# comment]".
//
// Their columns are label, qid, comment and features, and for libffm one more for each known field. A cell of
// features or of a field is a weighted bag, "index:value ...". The items of other fields go to features
// whole, so that "field:index" is their id.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "engine/data/row_fault.h"
#include "engine/data/text_file.h"

namespace tessera::engine {

inline constexpr const char* kLabelWeightColumn = "weight";

// Which of the two the first lines of a file are in, if either.
std::optional<Syntax> DetectSparseSyntax(std::string_view text);

bool IsVowpalWabbit(std::string_view text);
// Whether the labels of libsvm have weights, and so look like the first items of lines without labels.
bool HasLabelWeights(std::string_view text, const TextOptions& options);

// The fields that columns of these names stand for.
std::set<uint64_t> FieldsNamed(std::span<const std::string> columns);
// Adds those of the lines in `text`, up to a limit.
void AddFields(std::string_view text, std::set<uint64_t>& fields);

Layout SparseLayout(Syntax syntax, const std::set<uint64_t>& fields, bool has_label_weights = false);

// Whether a line is blank or only a comment.
bool HasNoRow(std::string_view line);
// Fills a cell for each of the layout's columns. Those of libffm are put together in `spare`, which must be
// longer than `line`.
std::optional<RowFault> SplitSparseLine(std::string_view line, const Layout& layout, std::span<Cell> cells,
                                        std::span<char> spare);

}  // namespace tessera::engine
