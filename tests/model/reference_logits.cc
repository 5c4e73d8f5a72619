#include "tests/model/reference_logits.h"

#include <algorithm>
#include <cmath>

#include "engine/features/cell.h"

namespace tessera::engine::test {
namespace {

using Value = Tape::Value;
using NamedInputs = std::vector<std::pair<std::string, Value>>;

class Equations {
 public:
  Equations(Tape& tape, const ModelSpec& spec, const Example& example, DropoutKey dropout)
      : tape_(tape),
        spec_(spec),
        example_(example),
        dropout_(dropout),
        outputs_(spec.outputs()),
        logits_(Filled(outputs_, 0)),
        numbers_(tape.Constant({example.numbers.begin(), example.numbers.end()})) {}

  Value Logits() {
    Embed();
    if (spec_.wide) AddTerm(tape_.Times(numbers_, "wide/number_weights", outputs_));
    if (spec_.deep) {
      AddDeepPart();
    } else {
      AddTerm(tape_.Weight("output/bias"));
    }
    return logits_;
  }

 private:
  Value Filled(size_t size, double value) { return tape_.Constant(std::vector(size, value)); }
  void AddTerm(Value term) { logits_ = tape_.Add(logits_, term); }

  Value Pool(size_t t) {
    const TableSpec& table = spec_.features.tables[t];
    const std::vector<uint64_t>& bag = example_.bags[t];
    Value pooled = Filled(table.dim, 0);
    for (size_t i = 0; i < bag.size(); ++i) {
      const double share = example_.KeyWeight(t, i) / (table.mean ? static_cast<double>(bag.size()) : 1);
      if (table.wide) AddTerm(tape_.Scale(tape_.Weight(WideName(t, bag[i])), share));
      if (table.dim > 0)
        pooled = tape_.Add(pooled, tape_.Scale(tape_.Weight(EmbeddingName(t, bag[i])), share));
    }
    return pooled;
  }

  void Embed() {
    for (int t = 0; t < std::ssize(spec_.features.tables);) {
      BlendSpec blend{t, 1};
      for (const BlendSpec& each : spec_.features.blends) blend = each.first_table == t ? each : blend;
      Value joined = Pool(t++);
      const size_t width = joined->values.size();
      while (t < blend.first_table + blend.tables) {
        joined = blend.is_product ? tape_.Multiply(joined, tape_.Add(Filled(width, 1), Pool(t++)))
                                  : tape_.Add(joined, Pool(t++));
      }
      const size_t dim = width - spec_.class_columns();
      if (dim < width) AddTerm(tape_.Slice(joined, dim, outputs_));
      if (dim > 0) embeddings_.push_back(tape_.Slice(joined, 0, dim));
    }
  }

  Value Affine(const std::string& layer, const NamedInputs& inputs, size_t units) {
    const std::string prefix = layer + "/";
    Value sum = tape_.Weight(prefix + "bias");
    for (const auto& [name, input] : inputs) sum = tape_.Add(sum, tape_.Times(input, prefix + name, units));
    return sum;
  }

  Value Activate(Value x) {
    for (const double value : x->values)
      tape_.distance_to_kinks = std::min(tape_.distance_to_kinks, std::abs(value));
    std::vector<double> slopes = x->values;
    for (double& slope : slopes) slope = slope > 0 ? 1 : spec_.negative_slope;
    return tape_.Multiply(x, tape_.Constant(slopes));
  }

  Value Drop(const std::string& layer, Value x) {
    if (spec_.dropout == 0 || !dropout_.place) return x;
    const uint64_t seed = KeyedRandom(KeyedRandom(~spec_.seed, HashBytes(layer + "/dropout")), dropout_.step);
    std::vector<double> factors(x->values.size());
    for (size_t unit = 0; unit < factors.size(); ++unit) {
      const uint64_t draw = KeyedRandom(seed, (uint64_t{1} << 32) * *dropout_.place + unit / 4);
      const double uniform = static_cast<double>((draw >> (unit % 4 * 16)) % 65536) / 65536;
      factors[unit] = uniform < spec_.dropout ? 0 : 1 / (1 - double{spec_.dropout});
    }
    return tape_.Multiply(x, tape_.Constant(factors));
  }

  void AddTower(NamedInputs inputs) {
    for (size_t i = 0; i < spec_.hidden.size(); ++i) {
      const std::string layer = "layer" + std::to_string(i);
      inputs = {{"weights", Drop(layer, Activate(Affine(layer, inputs, spec_.hidden[i])))}};
    }
    AddTerm(Affine("output", inputs, outputs_));
  }

  static std::vector<std::pair<Value, Value>> PairsOf(const std::vector<Value>& vectors) {
    std::vector<std::pair<Value, Value>> pairs;
    for (size_t i = 0; i < vectors.size(); ++i) {
      for (size_t j = 0; j < i; ++j) pairs.emplace_back(vectors[i], vectors[j]);
    }
    return pairs;
  }

  Value Bottom() {
    std::vector<int> sizes(spec_.architecture.bottom_hidden().begin(),
                           spec_.architecture.bottom_hidden().end());
    size_t widest = 0;
    for (const Value& embedding : embeddings_) widest = std::max(widest, embedding->values.size());
    sizes.push_back(static_cast<int>(widest));
    Value bottom = numbers_;
    for (size_t i = 0; i < sizes.size(); ++i)
      bottom = Activate(Affine("bottom" + std::to_string(i), {{"weights", bottom}}, sizes[i]));
    return bottom;
  }

  void AddDcn() {
    const pb::Model& dcn = spec_.architecture;
    const bool is_stacked = dcn.cross_structure() == pb::Model::STACKED;
    const Value input =
        tape_.Join({tape_.Join(embeddings_), dcn.bottom_hidden().empty() ? numbers_ : Bottom()});
    Value x = input;
    for (int i = 0; i < dcn.cross_layers(); ++i) {
      const std::string layer = "cross" + std::to_string(i);
      const Value mapped =
          dcn.cross_rank() > 0 ? tape_.Times(x, layer + "/down/weights", dcn.cross_rank()) : x;
      x = tape_.Add(tape_.Multiply(input, Affine(layer, {{"weights", mapped}}, input->values.size())), x);
    }
    if (!is_stacked) AddTerm(tape_.Times(x, "crossed/weights", outputs_));
    AddTower({{"weights", is_stacked ? x : input}});
  }

  void AddDlrm() {
    std::vector<Value> vectors = embeddings_;
    Value bottom = numbers_;
    if (!bottom->values.empty()) vectors.push_back(bottom = Bottom());
    std::vector<Value> dots;
    for (const auto& [a, b] : PairsOf(vectors)) dots.push_back(tape_.Sum(tape_.Multiply(a, b)));
    AddTower({{"bottom_weights", bottom}, {"dot_weights", tape_.Join(dots)}});
  }

  void AddDeepPart() {
    const pb::Model::Type type = spec_.architecture.type();
    if (type == pb::Model::DCN) return AddDcn();
    if (type == pb::Model::DLRM) return AddDlrm();
    AddTower({{"embedding_weights", tape_.Join(embeddings_)}, {"number_weights", numbers_}});
    if (type != pb::Model::DEEPFM) return;
    for (const auto& [a, b] : PairsOf(embeddings_)) {
      const Value product = tape_.Multiply(a, b);
      AddTerm(outputs_ == 1 ? tape_.Sum(product) : tape_.Times(product, "pairs/weights", outputs_));
    }
  }

  Tape& tape_;
  const ModelSpec& spec_;
  const Example& example_;
  const DropoutKey dropout_;
  const size_t outputs_;
  Value logits_;
  Value numbers_;
  std::vector<Value> embeddings_;
};

}  // namespace

Value ReferenceLogits(Tape& tape, const ModelSpec& spec, const Example& example, DropoutKey dropout) {
  return Equations(tape, spec, example, dropout).Logits();
}

}  // namespace tessera::engine::test
