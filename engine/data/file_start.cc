#include "engine/data/file_start.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/base/text.h"
#include "engine/data/delimited_layout.h"
#include "engine/data/sparse_text.h"
#include "engine/data/text_encoding.h"

namespace tessera::engine {
namespace {

using namespace std::string_view_literals;

absl::Status RefuseOtherFormats(const std::string& path, std::string_view text) {
  constexpr std::array<std::pair<std::string_view, const char*>, 8> kSignatures = {{
      {"PAR1\x15"sv, "Parquet that was compressed as a whole"},
      {"\x1f\x8b"sv, "compressed twice"},
      {"\xfd\x37zXZ"sv, "compressed twice"},
      {"\x04\x22\x4d\x18"sv, "compressed with lz4"},
      {ByteStream::kZipMark, "compressed twice"},
      {"\xd0\xcf\x11\xe0"sv, "a workbook"},
      {"ARROW1"sv, "an Arrow or Feather file"},
      {"Obj\x01"sv, "an Avro file"},
  }};
  const char* kind = nullptr;
  for (const auto& [signature, name] : kSignatures) {
    if (text.starts_with(signature)) kind = name;
  }
  if (kind != nullptr)
    return BadData(
        "%s is %s; save it as Parquet, or as CSV, JSON Lines or libsvm: plain, gzip, zstd, xz, bzip2 or zip",
        path, kind);
  if (text.find('\0') == std::string_view::npos) return absl::OkStatus();
  return BadData(
      "%s is not text (it holds a zero byte). If it is UTF-16 without a byte-order mark, give "
      "`input.encoding=utf-16le` or `input.encoding=utf-16be`",
      path);
}

size_t CountLinesBesideComments(std::string_view text) {
  size_t lines = 0;
  for (size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string_view::npos; start = end + 1) {
    lines += text[start] == '#' ? 0 : 1;
  }
  return lines;
}

}  // namespace

absl::Status FileStart::Open() {
  TESSERA_RETURN_IF_ERROR(Rewind());
  file_.encoding = EncodingOf(text_, options_.encoding);
  if (!file_.encoding.empty()) TESSERA_RETURN_IF_ERROR(Rewind());
  TESSERA_RETURN_IF_ERROR(RefuseOtherFormats(file_.path, text_));
  // A wide file's first line may outlast a piece.
  while (CanGrow() && text_.find_first_of("\r\n") >= text_.size() - 1) TESSERA_RETURN_IF_ERROR(Grow());
  file_.ends_lines_in_cr = EndsLinesInCr(text_, options_.quoting);
  if (file_.ends_lines_in_cr) TESSERA_RETURN_IF_ERROR(Rewind());
  file_.compressed = stream_->compressed();
  file_.stream_bytes = stream_->footprint();
  file_.rows_offset = text_.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0;
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> FileStart::Lines(size_t bytes) {
  while (CanGrow() && (text_.size() < bytes || CountLinesBesideComments(text_) < kHeadLines)) {
    TESSERA_RETURN_IF_ERROR(Grow());
  }
  const size_t end = has_more_ ? text_.rfind('\n') + 1 : text_.size();
  if (has_more_ && end == 0) {
    return BadData("%s, line 1: the row is longer than %s; raise input.max_row_size", file_.path,
                   FormatBytes(options_.max_row_bytes));
  }
  return std::string_view(text_).substr(file_.rows_offset, end - file_.rows_offset);
}

absl::Status FileStart::Rewind() {
  stream_.reset();
  TESSERA_ASSIGN_OR_RETURN(stream_, file_.OpenText(file_system_));
  text_.clear();
  return Grow();
}

absl::Status FileStart::Grow() {
  const size_t before = text_.size();
  text_.resize(before + kPieceBytes);
  TESSERA_ASSIGN_OR_RETURN(const size_t size, stream_->Read(std::span(text_).subspan(before)));
  text_.resize(before + size);
  has_more_ = size == kPieceBytes;
  return absl::OkStatus();
}

absl::Status RefuseOtherText(const std::string& path, std::string_view text) {
  text.remove_prefix(text.find_first_not_of(" \t\r\n"));
  const std::string_view second = text.substr(std::min(text.find_first_not_of(" \t\r\n", 1), text.size()));
  if ((text[0] == '[' && second.starts_with('{')) || (text[0] == '{' && second.starts_with('"')))
    return BadData(
        "%s is one JSON document; write an object on each line, as `jq -c` or pandas with lines=True do",
        path);
  if (IsVowpalWabbit(text))
    return BadData(
        "%s is Vowpal Wabbit's text, which cannot be read; write its namespaces as columns of \"name:value\" "
        "items, or as libsvm",
        path);
  return absl::OkStatus();
}

}  // namespace tessera::engine
