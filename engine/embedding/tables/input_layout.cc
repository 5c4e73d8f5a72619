#include "engine/embedding/tables/input_layout.h"

namespace tessera::engine {

InputLayout::InputLayout(const FeatureSchema& features) {
  auto blend = features.blends.begin();
  for (int feature = 0; feature < features.SparseFeatureCount();
       feature = static_cast<int>(feature_columns.size())) {
    const TableSpec& table = features.TableOfFeature(feature);
    const int dim = table.dim;
    if (blend != features.blends.end() && blend->first_table == feature) {
      parts_width += blend->tables * dim;
      blends.push_back({embedding_width, -parts_width, dim, blend->tables, blend->is_product});
      for (int part = 0; part < blend->tables; ++part) feature_columns.push_back(part * dim - parts_width);
      ++blend;
    } else {
      feature_columns.push_back(embedding_width);
    }
    if (dim > 0) fields.push_back({embedding_width, dim});
    if (table.wide) wide_terms = features.SparseFeatureCount();
    embedding_width += dim;
  }
}

}  // namespace tessera::engine
