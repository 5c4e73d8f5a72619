#include "engine/model/input_layout.h"

namespace tessera::engine {

InputLayout::InputLayout(const FeatureSchema& features) {
  auto blend = features.blends.begin();
  while (table_columns.size() < features.tables.size()) {
    const int dim = features.tables[table_columns.size()].dim;
    if (blend != features.blends.end() && blend->first_table == std::ssize(table_columns)) {
      parts_width += blend->tables * dim;
      blends.push_back({embedding_width, -parts_width, dim, blend->tables, blend->is_product});
      for (int part = 0; part < blend->tables; ++part) table_columns.push_back(part * dim - parts_width);
      ++blend;
    } else {
      table_columns.push_back(embedding_width);
    }
    if (dim > 0) fields.push_back({embedding_width, dim});
    wide_terms = static_cast<int>(table_columns.size());
    embedding_width += dim;
  }
}

}  // namespace tessera::engine
