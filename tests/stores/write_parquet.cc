// The program behind parquet_writer.h. Standard input has a line with the path, one with the options, and
// three for each column.
#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/json/from_string.h>
#include <arrow/table.h>
#include <arrow/util/compression.h>
#include <parquet/arrow/writer.h>

#include <iostream>
#include <map>

#include "tests/stores/parquet_writer.h"

namespace {

std::shared_ptr<arrow::DataType> TypeNamed(const std::string& name) {
  if (const size_t open = name.find('<'); open != std::string::npos) {
    const std::shared_ptr<arrow::DataType> inner = TypeNamed(name.substr(open + 1, name.size() - open - 2));
    if (name.starts_with("list")) return arrow::list(inner);
    if (name.starts_with("dictionary")) return arrow::dictionary(arrow::int32(), inner);
    if (name.starts_with("map")) return arrow::map(arrow::utf8(), inner);
    return arrow::struct_({arrow::field("a", inner), arrow::field("b", inner)});
  }
  std::map<std::string, std::shared_ptr<arrow::DataType>> types = {
      {"date32", arrow::date32()},
      {"timestamp_ms", arrow::timestamp(arrow::TimeUnit::MILLI)},
      {"timestamp_us", arrow::timestamp(arrow::TimeUnit::MICRO, "UTC")},
      {"timestamp_ns", arrow::timestamp(arrow::TimeUnit::NANO)},
      {"time_us", arrow::time64(arrow::TimeUnit::MICRO)},
      {"decimal_9_2", arrow::decimal128(9, 2)},
      {"decimal_30_4", arrow::decimal128(30, 4)}};
  for (const std::shared_ptr<arrow::DataType>& type : arrow::PrimitiveTypes()) types[type->ToString()] = type;
  types["spark_vector"] =
      arrow::struct_({arrow::field("type", arrow::int8()), arrow::field("size", arrow::int32()),
                      arrow::field("indices", arrow::list(arrow::int32())),
                      arrow::field("values", arrow::list(arrow::float64()))});
  types["halffloat"] = arrow::float16();
  return types.at(name);
}

arrow::Status Write() {
  std::string path;
  std::getline(std::cin, path);
  tessera::engine::test::ParquetTestOptions options;
  std::cin >> options.rows_per_group >> options.repeats >> options.compression >> options.dictionary >>
      options.page_bytes >> options.like_spark >> options.deltas >> std::ws;

  arrow::FieldVector fields;
  arrow::ChunkedArrayVector columns;
  for (std::string name, type, values;
       std::getline(std::cin, name) && std::getline(std::cin, type) && std::getline(std::cin, values);) {
    ARROW_ASSIGN_OR_RAISE(const auto array, arrow::json::ArrayFromJSONString(TypeNamed(type), values));
    fields.push_back(arrow::field(name, array->type()));
    columns.push_back(std::make_shared<arrow::ChunkedArray>(arrow::ArrayVector(options.repeats, array)));
  }

  ARROW_ASSIGN_OR_RAISE(const auto codec, arrow::util::Codec::GetCompressionType(options.compression));
  parquet::WriterProperties::Builder properties;
  properties.compression(codec)
      ->data_pagesize(options.page_bytes)
      ->max_row_group_length(options.rows_per_group);
  if (!options.dictionary) properties.disable_dictionary();
  if (options.deltas) properties.disable_dictionary()->encoding(parquet::Encoding::DELTA_BINARY_PACKED);
  parquet::ArrowWriterProperties::Builder arrow_properties;
  if (options.like_spark) {
    properties.enable_store_decimal_as_integer()->enable_page_checksum();
    arrow_properties.enable_deprecated_int96_timestamps();
  }
  ARROW_ASSIGN_OR_RAISE(const auto file, arrow::io::FileOutputStream::Open(path));
  ARROW_RETURN_NOT_OK(parquet::arrow::WriteTable(*arrow::Table::Make(arrow::schema(fields), columns),
                                                 arrow::default_memory_pool(), file, options.rows_per_group,
                                                 properties.build(), arrow_properties.build()));
  return file->Close();
}

}  // namespace

int main() {
  const arrow::Status status = Write();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
